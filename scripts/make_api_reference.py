"""Write docs/api.md from the signatures and docstrings of the public names.

python scripts/make_api_reference.py
"""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple, TypeAliasType, get_origin

from docstring_parser import Docstring, numpydoc

import napari_clm

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every name of `import napari_clm`; [python.md](python.md) is the guide.
`python scripts/make_api_reference.py` generates this page from the docstrings.
"""
# A parameter that a docstring omits means what it does in the first of these that has it.
SHARED_PARAMETER_SOURCES = ("load", "train", "predict", "predict_to_csv", "evaluate")
# The public members of the classes that also have internal ones.
MEMBERS = {
    "Fit": "review sigma point_covariances shape_parameters condition_on_points",
    "Image": "ndim",
    "Landmarks": "at has_position",
    "LoadedImage": "",
    "Model": "locate search from_training_set iter_fit_steps compute_patch_layout",
    "Patch": "",
    "Pose": "from_estimate scale apply apply_inverse",
    "Pyramid": "sample_grids sample_points",
    "Scheme": "index_by_name get_indices",
    "Settings": "",
    "ShapeModel": "project_shape generate_shape sample_shapes estimate_pose impute_points",
    "TrainingSample": "",
    "TrainingSet": "shape digests imputed_points",
}


class Parameter(NamedTuple):
    """A parameter or field, as source text."""

    name: str
    annotation: str
    default: str


def parse_source(value: Any) -> Any:
    return ast.parse(dedent(inspect.getsource(value))).body[0]


def parse_docstring(value: Any) -> Docstring:
    return numpydoc.parse(value.__doc__ or "")


def format_source(node: ast.expr | None) -> str:
    return "" if node is None else ast.unparse(node)


def format_cell(text: str, *, is_code: bool = False) -> str:
    text = " ".join(text.split()).replace("|", "\\|")
    return f"`{text}`" if is_code and text else text


def get_descriptions(value: Any) -> dict[str, str]:
    """Return the docstring's text on each parameter or attribute, with any array shape first."""
    descriptions = {}
    for entry in parse_docstring(value).params:
        shape = re.match(r"\(.*\)", entry.type_name or "")
        text = f"{f'Shape {shape[0]}. ' if shape else ''}{entry.description or ''}".strip()
        descriptions |= {name.strip(): text for name in entry.arg_name.split(",") if text}
    return descriptions


def get_shared_descriptions(name: str) -> dict[str, str]:
    """Describe the function `name`'s parameters from others' of the same name and type."""

    def get_types(function_name: str) -> set[tuple[str, str]]:
        parameters = list_parameters(getattr(napari_clm, function_name))
        return {(item.name, item.annotation.removesuffix(" | None")) for item in parameters}

    descriptions = {}
    for source in reversed((name.removesuffix("_to_csv"), *SHARED_PARAMETER_SOURCES)):
        texts = get_descriptions(getattr(napari_clm, source))
        shared_types = get_types(name) & get_types(source)
        descriptions |= {key: texts[key] for key, _ in shared_types if key in texts}
    return descriptions


def list_parameters(function: Any) -> list[Parameter]:
    """List the parameters of `function` except `self`, with "*" before the keyword-only ones."""
    arguments = parse_source(function).args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults

    def make_parameter(node: ast.arg, default: Any = None, prefix: str = "") -> Parameter:
        return Parameter(prefix + node.arg, format_source(node.annotation), format_source(default))

    parameters = list(map(make_parameter, positional, defaults, strict=True))
    if arguments.vararg:
        parameters.append(make_parameter(arguments.vararg, prefix="*"))
    elif arguments.kwonlyargs:
        parameters.append(Parameter("*", "", ""))
    parameters += map(make_parameter, arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    if arguments.kwarg:
        parameters.append(make_parameter(arguments.kwarg, prefix="**"))
    return [parameter for parameter in parameters if parameter.name not in ("self", "cls")]


def list_fields(cls: type) -> list[Parameter]:
    """List the annotated public attributes of `cls`, without `Annotated` and `Field` wrappers."""
    fields = []
    for node in parse_source(cls).body:
        if not isinstance(node, ast.AnnAssign) or format_source(node.target).startswith("_"):
            continue
        annotation, default = node.annotation, format_source(node.value)
        if format_source(annotation).startswith("Annotated["):
            annotation = annotation.slice.elts[0]
        if isinstance(node.value, ast.Call) and default.lower().startswith("field("):
            options = {keyword.arg: format_source(keyword.value) for keyword in node.value.keywords}
            factory = options.get("default_factory")
            default = f"{factory}()" if factory else options.get("default", "")
        fields.append(Parameter(format_source(node.target), format_source(annotation), default))
    return fields


def iter_summary(value: Any) -> Iterator[str]:
    docstring = parse_docstring(value)
    yield from filter(None, (docstring.short_description, docstring.long_description))


def iter_table(
    heading: str, parameters: list[Parameter], descriptions: dict[str, str]
) -> Iterator[str]:
    rows = [
        [format_cell(text, is_code=True) for text in parameter]
        + [format_cell(descriptions.get(parameter.name, ""))]
        for parameter in parameters
        if parameter.name != "*"
    ]
    if rows:
        rows = [[heading, "Type", "Default", "Description"], ["---"] * 4, *rows]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)


def iter_function(name: str, function: Any, shared_descriptions: dict[str, str]) -> Iterator[str]:
    """Yield the paragraphs on a function or method."""
    parameters = list_parameters(function)
    arguments = [
        f"{item.name}={item.default}" if item.default else item.name for item in parameters
    ]
    result_type = format_source(parse_source(function).returns)
    yield f"```py\n{name}({', '.join(arguments)}) -> {result_type}\n```"
    yield from iter_summary(function)
    yield from iter_table("Parameter", parameters, shared_descriptions | get_descriptions(function))
    for result in parse_docstring(function).many_returns:
        if result.description:
            label = result.return_name or result.type_name
            verb = "Yields" if result.is_generator else "Returns"
            yield f"{verb} `{label}`: {result.description}"


def iter_class(name: str, cls: type) -> Iterator[str]:
    """Yield the paragraphs on a class: its fields, properties and methods."""
    bases = [base.__name__ for base in cls.__bases__ if base.__name__ in napari_clm.__all__]
    yield f"```py\nclass {name}{f'({", ".join(bases)})' if bases else ''}\n```"
    yield from iter_summary(cls)
    descriptions = get_descriptions(cls) | {
        key: field.description
        for key, field in getattr(cls, "model_fields", {}).items()
        if field.description
    }
    yield from iter_table("Field", list_fields(cls), descriptions)
    keys = MEMBERS[name].split() if name in MEMBERS else [key for key in vars(cls) if key[0] != "_"]
    members = {key: inspect.getattr_static(cls, key) for key in keys}
    properties = [
        f"| `{key}` | {format_cell(member.__doc__)} |"
        for key, member in members.items()
        if isinstance(member, property | cached_property) and member.__doc__
    ]
    if properties:
        yield "\n".join(["| Property | Value |", "| --- | --- |", *properties])
    for key, member in members.items():
        if inspect.isfunction(function := inspect.unwrap(member)) and function.__doc__:
            yield f"#### `{name}.{key}`"
            yield from iter_function(f"{name}.{key}", function, {})


def iter_aliases(functions: list[Any]) -> Iterator[str]:
    """Yield a table of the type aliases in the annotations of `functions`."""
    pending = [
        (parameter.annotation, vars(sys.modules[inspect.unwrap(function).__module__]))
        for function in functions
        for parameter in list_parameters(function)
    ]
    definitions: dict[str, str] = {}
    for annotation, namespace in pending:
        for name in set(re.findall(r"\w+", annotation)) - {"NDArray", "ArrayLike", *definitions}:
            value = namespace.get(name)
            if isinstance(value, TypeAliasType) or get_origin(value):
                text = str(value.__value__ if isinstance(value, TypeAliasType) else value)
                definitions[name] = re.sub(r"\b[a-z_]\w*\.", "", text)
                pending.append((definitions[name], namespace))
    rows = [
        f"| `{name}` | {format_cell(text, is_code=True)} |"
        for name, text in sorted(definitions.items())
    ]
    yield "\n".join(["| Alias | Type |", "| --- | --- |", *rows])


def render_reference() -> str:
    """Return the Markdown page."""
    values = {name: getattr(napari_clm, name) for name in sorted(napari_clm.__all__)}
    classes = {name: value for name, value in values.items() if inspect.isclass(value)}
    functions = {name: value for name, value in values.items() if name not in classes}
    paragraphs = [INTRODUCTION.strip()]
    for title, names in (("Functions", functions), ("Classes", classes)):
        paragraphs.append(f"**{title}**: " + ", ".join(f"[{n}](#{n.lower()})" for n in names))
    paragraphs.append("## Functions")
    for name, function in functions.items():
        paragraphs += [
            f"### `{name}`",
            *iter_function(name, function, get_shared_descriptions(name)),
        ]
    paragraphs.append("## Classes")
    for name, cls in classes.items():
        paragraphs += [f"### `{name}`", *iter_class(name, cls)]
    paragraphs += ["## Type aliases", *iter_aliases(list(functions.values()))]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
