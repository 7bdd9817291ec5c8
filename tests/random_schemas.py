"""Seeded JSON schemas, and what it takes for a reply to match one."""

import json
import random

from jsonschema import Draft202012Validator

NAMES = ["a", "ab", "name", "é", "名前", "x-1", "k😀", "a b", "a/b", "q\\"]
VALUES = [None, True, False, 0, 1, -7, 2.5, 1e-7, "", "a", "ab", "é😀", 'q"\n', [1, "a"], {"a": []}]
PATTERNS = [
    r"^[a-c]{2,5}$",
    r"^\d+-\w*$",
    r"^\S+\s\D$",
    r"é|😀",
    r"^[一-龥]+$",
    r"^(?!ab)[ab\"\\]{1,3}$",
    r"^[^\W\d]{2}.$",
    r"^x-",
]
FORMATS = ["date", "time", "date-time", "uuid", "ipv4", "ipv6", "email", "uri", "uri-reference"]


class Schemas(random.Random):
    def some(self, chance, **keywords):
        return {key: value for key, value in keywords.items() if self.random() < chance}

    def counts(self, least, most, limit):
        low = self.randint(0, limit)
        return self.some(0.4, **{least: low}) | self.some(0.8, **{most: low + self.randint(0, 2)})

    def number(self):
        low = self.choice([0, 1, -5, 0.25, -1e-3, 99, 1e6, -(2**63), 0.1])
        high = low + self.choice([1, 0.5, 10, 1234, 1e15])
        bounds = {self.choice(["minimum", "exclusiveMinimum"]): low}
        bounds |= {self.choice(["maximum", "exclusiveMaximum"]): high}
        step = self.some(0.3, multipleOf=self.choice([2, 7, 0.5, 0.125, 1.5, 3.0]))
        return {"type": self.choice(["integer", "number"])} | self.some(0.7, **bounds) | step

    def string(self):
        return {"type": "string"} | self.choice(
            [
                self.counts("minLength", "maxLength", 5),
                {"pattern": self.choice(PATTERNS)} | self.some(0.4, minLength=3, maxLength=6),
                {"format": self.choice(FORMATS)},
            ]
        )

    def array(self, depth):
        first = [self.schema(depth) for _ in range(self.randint(1, 2))]
        items = self.schema(depth) if self.random() < 0.9 else False
        sizes = self.counts("minItems", "maxItems", 2)
        return {"type": "array", "items": items} | sizes | self.some(0.3, prefixItems=first)

    def object(self, depth):
        names = self.sample(NAMES, self.randint(0, 3))
        return (
            {"type": "object", "properties": {name: self.schema(depth) for name in names}}
            | {"required": [name for name in names if self.random() < 0.6]}
            | self.some(0.8, additionalProperties=self.random() < 0.3 and self.schema(depth))
            | self.some(
                0.12,
                patternProperties={self.choice(PATTERNS): self.schema(depth)},
                propertyNames=self.choice([{"maxLength": 4}, {"enum": NAMES}]),
                minProperties=2,
                maxProperties=3,
                dependentRequired={self.choice(NAMES): [self.choice(NAMES)]},
            )
        )

    def combined(self, depth):
        make = self.choice([self.number, self.string, lambda: self.object(depth), None])
        first, second = (make() if make else self.schema(depth) for _ in range(2))
        return self.choice(
            [
                {"anyOf": [first, second]},
                {"oneOf": [first, second]},
                {"allOf": [first, second]},
                first | {"not": second},
                {"if": first, "then": second, "else": self.schema(0)},
            ]
        )

    def schema(self, depth):
        makers = [self.number, self.string, lambda: {"enum": self.sample(VALUES, 4)}]
        makers += [lambda: self.choice([{"const": self.choice(VALUES)}, {"type": "boolean"}])]
        if depth > 0:
            nested = [self.array, self.object, self.combined, self.combined]
            makers += [lambda make=make: make(depth - 1) for make in nested]
            makers += [lambda: {"$ref": "#/$defs/list"}]
        return self.choice(makers)()

    def root(self, is_object=False):
        link = {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/list"}]}
        node = {"type": "object", "properties": {"v": self.schema(0), "next": link}}
        node |= {"required": ["v", "next"], "additionalProperties": False}
        return (self.object(1) if is_object else self.schema(2)) | {"$defs": {"list": node}}


def refuse_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def assert_matches(text, schema):
    def refuse(word):
        raise AssertionError(word)

    value = json.loads(text, object_pairs_hook=refuse_repeats, parse_constant=refuse)
    checker = Draft202012Validator.FORMAT_CHECKER
    errors = list(Draft202012Validator(schema, format_checker=checker).iter_errors(value))
    assert not errors, (text, schema, errors[0].message)


def formatted(schema, **options):
    wrapper = {"name": "answer", "schema": schema} | options
    return {"response_format": {"type": "json_schema", "json_schema": wrapper}}


def tool(name, parameters, **options):
    return {"type": "function", "function": {"name": name, "parameters": parameters} | options}


def closed(**properties):
    required = list(properties)
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
