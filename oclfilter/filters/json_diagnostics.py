"""Diagnoses the JSON syntax errors that arise when a matrix is typed or pasted."""

import re
from json import JSONDecodeError

_EXAMPLE = "a matrix looks like [[1, 2, 1], [2, 4, 2], [1, 2, 1]]"
_CONTEXT_CHARACTERS = 200
_ERROR_MARKER = "\0"  # inserted at the error position; the first matching pattern wins
_DIAGNOSES = (
    (r"^\s*\0\s*$", f"the text is empty; {_EXAMPLE}"),
    (r"^\{\0\\rtf", "the file is rich text (RTF); save it as plain text"),
    (r"\0```", "a Markdown fence (```); remove those lines"),
    (r"\0(//|/\*|#)", 'a comment, which JSON does not allow; move it to "description"'),
    (r"\0,\s*[]}]|,\s*\0[]}]", "a comma after the last entry; remove it"),
    (r"\0['\u2018\u2019\u201c\u201d]", 'single or curly quotes; use straight double quotes (")'),
    (r"\0[\u2212\u2013\u2014]", "a typographic minus or dash; use an ASCII -"),
    (r"\0[\xa0\u2000-\u200b\u202f\ufeff]", "a no-break or invisible space; use an ASCII space"),
    (r"\d\0\s*/|\d\s*\0/", 'a fraction; write integers, and their divisor as "scale"'),
    (
        r"\0-?\.\d|\d\0\.|\0\+\d|0\0\d",
        "a number that JSON does not allow; write 0.5, 1.0 or 2, not .5, 1., +2 or 02",
    ),
    (r"\0(True|False|None)\b", "a Python literal; write true or false"),
    (r"[{,]\s*\0\w+\s*:", 'a key without quotes; write it as in {"matrix": [[1]]}'),
    (r"\0;", f"a semicolon; use commas between entries and decimal points in numbers; {_EXAMPLE}"),
    (r"^\s*[-\d][\d.]*\s*\0", f"numbers without brackets; {_EXAMPLE}"),
    (r"\0\s*$", "the text ends before its brackets are closed"),
    (r'[]\d"]\s*\0[-\d["]', f"a missing comma or bracket; {_EXAMPLE}"),
    (r"\0\(", f"parentheses instead of square brackets; {_EXAMPLE}"),
)


def diagnose_json_error(error: JSONDecodeError) -> str:
    """Returns the cause and a hint."""
    before = error.doc[max(0, error.pos - _CONTEXT_CHARACTERS) : error.pos]
    excerpt = before + _ERROR_MARKER + error.doc[error.pos : error.pos + _CONTEXT_CHARACTERS]
    diagnoses = (diagnosis for pattern, diagnosis in _DIAGNOSES if re.search(pattern, excerpt))
    return next(diagnoses, f"{error.msg.removesuffix(' at').lower()}; {_EXAMPLE}")
