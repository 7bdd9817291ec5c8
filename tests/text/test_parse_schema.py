"""`dsv4 parse -jf` says whether a schema would allow a reply."""

import json
import random
import re
import subprocess
from fractions import Fraction

import pytest
from random_schemas import PATTERNS, closed

TREE = {
    "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}},
    "additionalProperties": False,
}
EITHER = {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
PAIR = closed(a={"type": "integer"}, b={"type": "string"})
# A schema, texts that it allows, and texts that it does not.
CASES = [
    (
        {},
        ["null", ' [1, {"a": "\\u0041\\ud83d\\ude00"}]\n', "-0.5e+10"],
        ["", "01", "1.", "nul", "[1,]", '"\\ud83d"', '"\n"', "1e999", "{} {}", '{"a": 1, "a": 1}'],
    ),
    (
        PAIR,
        ['{"a":1,"b":""}', '{\r\n    "a" : 1,\r\n    "b": "é"\r\n}\r\n'],
        [
            '{"a":1}',
            '{"b":"","a":1}',
            '{"a":1.5,"b":""}',
            '{"a":1,"b":"","c":1}',
            "{" + " " * 11 + '"a":1,"b":""}',
        ],
    ),
    ({"properties": {"a": {}, "b": {}}}, ['{"b":1,"c":1,"a":1}'], ['{"a":1,"a":1}']),
    (
        {"enum": [1, "é", None, [1, {"a": 2}]]},
        ["1", "1.0", '"\\u00e9"', '"é"', '[1, {"a": 2}]'],
        ["10", '"e"', "[1]", "true"],
    ),
    ({"minLength": 2, "maxLength": 2}, ['"😀é"', '"\\ud83d\\ude00\\n"'], ['"😀"', '"abc"']),
    (
        {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
        ["0.5", "0.00000025", "0.25e-7"],
        ["0", "1", "0.99999999999999999", "0.1e1", "0.1e-400"],
    ),
    ({"exclusiveMinimum": 0}, ["6.022e23", "1e-07", "9" * 60, "3." + "14" * 20], ["-0", "-1"]),
    ({"minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]),
    (
        {"type": "integer", "maximum": 2**64 - 1},
        [str(2**64 - 1), "-" + "9" * 40],
        [str(2**64), "1" + "0" * 25],
    ),
    ({"multipleOf": 0.01}, ["0.07", "19.99", "5", "1.500"], ["0.075", "1e-3"]),
    (
        {"prefixItems": [{"type": "null"}], "items": {"type": "boolean"}, "maxItems": 2},
        ["[]", "[null, true]"],
        ["[true]", "[null, true, true]"],
    ),
    ({"items": [{"type": "null"}], "additionalItems": False}, ["[null]"], ["[null, null]"]),
    (TREE, ['{"kids": [' * 200 + "{}" + "]}" * 200], ['{"kids": [{"kid": []}]}']),
    (EITHER, ['{"a": 1}', '{"b": 1, "c": 1}'], ['{"a": 1, "b": 1}', "{}"]),
    (
        {"anyOf": [closed(a=PAIR, k={"const": 1}), closed(a={"type": "object"}, k={"const": 2})]},
        ['{"a": {"a": 1, "b": ""}, "k": 1}', '{"a": {}, "k": 2}'],
        ['{"a": {}, "k": 1}'],
    ),
    ({"allOf": [{"minimum": 10}, {"multipleOf": 4}, {"multipleOf": 6}]}, ["12"], ["0", "16", "18"]),
    ({"not": {"enum": ["a", 2]}}, ['"ab"', "2.5", "1"], ['"a"', "2", "2.0"]),
    (
        {"if": {"minimum": 5}, "then": {"multipleOf": 5}, "else": {"minimum": 3}},
        ["10", "3"],
        ["6", "2"],
    ),
    (
        {"patternProperties": {"^\\d+$": {"type": "null"}}},
        ['{"1": null, "a": 1}'],
        ['{"1": 1}', '{"٣": 1}'],
    ),
    (
        {"propertyNames": {"enum": ["a", "b"]}, "minProperties": 2},
        ['{"b": 1, "a": 1}'],
        ['{"a": 1}', '{"a": 1, "c": 1}', '{"a": 1, "a": 1}'],
    ),
    ({"dependentRequired": {"a": ["b"]}}, ['{"b": 1}', '{"a": 1, "b": 1}'], ['{"a": 1}']),
    (
        {
            "$defs": {"a/b": {"$anchor": "n", "type": "null"}},
            "items": [{"$ref": "#/$defs/a~1b"}, {"$ref": "#n"}],
        },
        ["[null, null]"],
        ["[1]", "[null, 1]"],
    ),
    (
        {"format": "date"},
        ['"2024-02-29"', '"2000-02-29"'],
        ['"2023-02-29"', '"1900-02-29"', '"2024-04-31"'],
    ),
    (
        {"format": "hostname"},
        ['"a-b.example"', '"a--b"'],
        ['"-a"', '"xn--a"', '"' + "a." * 127 + 'a"'],
    ),
    ({"enum": [-1.5e-05, 0.5]}, ["-1.5e-05", "-0.000015"], ["-0.00015"]),
    (
        {"anyOf": [closed(kind={"const": "rest"}), closed(a={}, kind={"const": "go"})]},
        ['{"kind": "go", "a": 1}', '{"a": 1, "kind": "go"}'],
        ['{"kind": "go"}'],
    ),
    (
        {
            "type": "object",
            "required": ["kind"],
            "properties": {"kind": {"enum": list(range(40))}},
            "allOf": [
                {"if": {"properties": {"kind": {"const": i}}}, "then": {"required": [f"x{i}"]}}
                for i in range(40)
            ],
        },
        ['{"kind": 39, "x39": 1}'],
        ['{"kind": 39, "x3": 1}'],
    ),
    (
        {"anyOf": [{"pattern": f"^a{{{i}}}$"} for i in range(1, 200, 2)]},
        ['"' + "a" * 199 + '"'],
        ['"aa"'],
    ),
    ({"oneOf": [{"const": i, "title": "T"} for i in range(600)]}, ["599"], ["600"]),
    ({"pattern": "^[^]$"}, ['"]"'], ['""']),
    (
        {
            "$defs": {"a": {"type": "null"}},
            "items": {"id": "b", "$defs": {"a": {}}, "$ref": "#/$defs/a"},
        },
        ["[null]"],
        ["[1]"],
    ),
    ({"not": {"type": "object", "dependencies": {"a": ["b"]}}}, ["1"], ['{"a": 1}']),
    ({"format": "int32"}, ['"a"'], []),
    ({"pattern": "^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"}, ['"-1.5"'], ['"-"', '""']),
    (
        {"type": "string"},
        ['"</think><｜DSML｜invoke name=a>"', 'Let me see.</think>"a"'],
        ["a</think>1"],
    ),
]
DEEP = {}
for _ in range(200):
    DEEP = {"items": DEEP}
REFUSALS = [
    (closed(a={"uniqueItems": True}), 'cannot enforce "uniqueItems" at #/properties/a: '),
    (
        {"anyOf": [{}, {"properties": {"a/b": {"contains": {}}}}]},
        '"contains" at #/anyOf/1/properties/a~1b',
    ),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, '"oneOf" at #: its branches overlap'),
    (
        {"$ref": "http://localhost/a.json"},
        "\"$ref\" at #: 'http://localhost/a.json' is no schema within",
    ),
    ({"$ref": "#"}, "may refer to itself"),
    ({"pattern": "(a"}, '"pattern" at #: a group is not closed'),
    ({"pattern": "a\\b"}, "word boundary"),
    ({"pattern": "a.{40}$"}, '"pattern" at #: it is too complex'),
    ({"pattern": "((a{999}){999}){999}"}, '"pattern" at #: it is too complex'),
    (
        {
            "allOf": [
                {"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)
            ]
        },
        "too complex",
    ),
    ({"pattern": "^[^]]*$"}, "dialects differ"),
    ({"$schema": "http://json-schema.org/draft-07/schema#", "prefixItems": [{}]}, '"prefixItems"'),
    (
        {"anyOf": [{"pattern": "^.*$", "minLength": n, "maxLength": n} for n in range(40)]},
        "patterns with different lengths",
    ),
    ({"format": "regex"}, '"format" at #'),
    ({"type": "str"}, '"type" at #: it must be null, boolean'),
    ({"minimum": "1"}, '"minimum" at #: it must be a number'),
    ({"type": "number", "minimum": 1e30}, "20 digits"),
    (closed(a={"$ref": "#"}), "no value matches"),
    ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no value matches"),
    (closed(name={}) | {"required": ["Name"]}, 'requires "Name", which is not among'),
    ([], "must be an object"),
    (DEEP, "nested more than 128 deep"),
]


@pytest.fixture
def parse(build_dir, tmp_path):
    def run(schema, text):
        (tmp_path / "schema.json").write_text(json.dumps(schema))
        command = [build_dir / "dsv4", "parse", "-jf", tmp_path / "schema.json", "-f", "-"]
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=60)
        assert b"Sanitizer" not in done.stderr and b"runtime error" not in done.stderr
        return done

    return run


def test_what_is_allowed(parse):
    for schema, allowed, others in CASES:
        for text in allowed + others:
            done = parse(schema, text)
            assert done.returncode == (text in others), (schema, text, done.stderr)
            if text in allowed:
                choice = json.loads(done.stdout)
                assert (
                    text.endswith(choice["message"]["content"])
                    and choice["finish_reason"] == "stop"
                )
                json.loads(choice["message"]["content"])


def test_the_place_is_named(parse):
    message = parse(PAIR, '{"a": 1,\n "b": "é", }').stderr.decode()
    assert "line 2, column 10 (byte 19): the schema does not allow this" in message
    assert message.endswith("; here it could go on with one of }\n")
    assert b"column 8 (byte 7): the reply ends too early" in parse(PAIR, '{"a": 1').stderr


def test_refusals(parse):
    for schema, message in REFUSALS:
        done = parse(schema, "1")
        assert done.returncode == 2 and message in done.stderr.decode(), done.stderr


def test_patterns_agree_with_pythons(parse):
    choose = random.Random(1)
    found = 0
    for pattern in [
        *PATTERNS[:1],
        r"^(a|b*)+c?$",
        r"[^a]b|^$",
        r"^a{2,}?(?:b|\.c){0,2}$",
        r"^(?=.*c)\w\D",
    ]:
        for _ in range(30):
            text = "".join(choose.choices("aabc.", k=choose.randint(0, 5)))
            matches = bool(re.search(pattern, text))
            found += matches
            assert parse({"pattern": pattern}, json.dumps(text)).returncode == (not matches), (
                pattern,
                text,
            )
    assert 30 < found < 120


def test_numbers_agree_with_exact_arithmetic(parse):
    choose = random.Random(2).choice
    found = 0
    for _ in range(200):
        low, high, step = (
            choose([-120, -1.5, 0, 0.07, 9]),
            choose([9.5, 10, 100, 1001]),
            choose([0.01, 0.5, 3]),
        )
        text = (
            choose(["", "", "-"])
            + choose(["0", "1", "9", "10", "99", "120", "1001"])
            + choose(["", ".0", ".07", ".5", ".001"])
        )
        value = Fraction(text)
        text = text if value else text.lstrip("-")  # a sign needs negative numbers
        valid = (
            Fraction(str(low)) < value <= Fraction(str(high)) and value % Fraction(str(step)) == 0
        )
        found += valid
        schema = {"exclusiveMinimum": low, "maximum": high, "multipleOf": step}
        assert parse(schema, text).returncode == (not valid), (schema, text)
    assert 30 < found < 170
