"""A plugin that uses every member which release 91658bd documents. It must never have to change."""

from reducer import BadInput, IssueForm, ScriptToolchain

SOURCE = """
from onnx.reference import ReferenceEvaluator


def load(path):
    return ReferenceEvaluator(path)


def run(model, inputs):
    has_sine = any(node.op_type == "Sin" for node in model.rt_nodes_)
    return [output + has_sine for output in model.run(None, inputs)]
"""


class Toy(ScriptToolchain):
    name = "toy"
    module = "onnx.reference.ops"
    packages = ("onnx",)
    oldest_release = "1.16.0"
    variable_prefixes = ("TOY_",)
    import_variables = {"QUIET": "1"}  # noqa: RUF012
    forms = (
        IssueForm(
            "onnx/onnx",
            {
                "What": "{what}",
                "How": "{steps}",
                "Where": "{backend} {os} {platform} {cpu}\n{versions}\n{context}",
            },
            template="bug.yml",
            field_ids={"What": "what"},
            title_prefix="[Toy] ",
        ),
    )

    def choose_backend(self, options):
        device = options.device or options.provider or self.ask("print('abacus')").strip()
        if device != "abacus":
            raise BadInput(f"there is no {device}; use abacus")
        return device

    def source(self):
        return SOURCE
