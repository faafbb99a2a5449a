"""Evaluates a JSON list of [expression, variables] with Google's C++ CEL."""

import json
import sys
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

ENV = cel.NewEnv(
    variables={"args": cel.Type.DYN, "x": cel.Type.DYN, "s": cel.Type.DYN},
    extensions=[
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_math.ExtMath(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ],
)


def evaluate(text: str, variables: dict[str, Any]) -> dict[str, Any]:
    result = ENV.compile(text).eval(data=variables)
    if result.type() == cel.Type.ERROR:
        return {"Err": str(result.value())}
    return {"Ok": result.plain_value()}


json.dump([evaluate(*case) for case in json.load(sys.stdin)], sys.stdout)
