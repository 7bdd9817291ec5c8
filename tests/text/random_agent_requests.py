"""Random requests of the Messages and the Responses API, as DeepSeek's serving library takes."""

from random_requests import EFFORTS, Requests

NAMES = ["f", "get_time", "run-it", "Read"]
IDS = ["a", "B", "toolu_10", "toolu_2", "é"]
SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
DOCUMENT = {"type": "text", "media_type": "text/plain", "data": "d"}
BILLING = {"type": "text", "text": "x-anthropic-billing-header: cch=1;"}


class Messages(Requests):
    def text_block(self):
        return self.fields(
            {"type": "text", "text": self.text()}, cache_control={"type": "ephemeral"}
        )

    def block(self, media):
        if media and self.chance(0.3):
            image = self.chance(0.5)
            return {
                "type": "image" if image else "document",
                "source": SOURCE if image else DOCUMENT,
            }
        return self.text_block()

    def blocks(self, make):
        return self.text() if self.chance(0.4) else [make(), *self.some(make, 2)]

    def tool(self, name):
        tool = {"name": name, "input_schema": self.object_schema(1)}
        return self.fields(
            tool, description=self.text(), strict=self.chance(0.5), defer_loading=self.chance(0.5)
        )

    def reference(self):
        return {"type": "tool_reference", "tool_name": self.choice(self.offered)}

    def reply_block(self):
        if self.chance(0.4):
            return {"type": "thinking", "thinking": self.text(), "signature": "s"}
        return self.text_block()

    def result_block(self):
        return self.reference() if self.offered and self.chance(0.3) else self.block(True)

    def calls_and_results(self):
        ids = self.sample(IDS, self.randint(1, 3))
        calls = [
            {
                "type": "tool_use",
                "id": i,
                "name": self.choice(NAMES),
                "input": self.members(self.value),
            }
            for i in ids
        ]
        self.shuffle(ids)
        results = [
            self.fields(
                {"type": "tool_result", "tool_use_id": i},
                content=self.blocks(self.result_block),
                is_error=self.chance(0.5),
            )
            for i in ids
        ]
        return [
            {"role": "assistant", "content": self.some(self.reply_block, 2) + calls},
            {"role": "user", "content": results + self.some(lambda: self.block(True), 2)},
        ]

    def turn(self, is_last):
        role = self.choice(["user", "user", "assistant", "system", "tool"])
        if role == "tool":
            return self.calls_and_results()
        makers = {"assistant": self.reply_block, "system": self.text_block}
        return [
            {
                "role": role,
                "content": self.blocks(makers.get(role, lambda: self.block(not is_last))),
            }
        ]

    def request(self):
        self.offered = self.sample(NAMES, self.randint(0, 3))
        turns = [self.turn(left == 0) for left in reversed(range(self.randint(1, 6)))]
        thinking = [{"type": "enabled", "budget_tokens": 1024}, {"type": "adaptive"}]
        body = self.fields(
            {"max_tokens": 2000, "messages": [message for turn in turns for message in turn]},
            system=self.choice([self.blocks(self.text_block), [BILLING, self.text_block()]]),
            thinking=self.choice([*thinking, {"type": "disabled"}]),
            output_config={"effort": self.choice(["low", "medium", "high", "max"])},
            metadata={"user_id": "u"},
        )
        if self.offered:
            body["tools"] = [self.tool(name) for name in self.offered]
            body["tools"][-1].pop("defer_loading", None)  # not all may be
            kind = self.choice(["auto", "auto", "none", "any", "tool"])
            body["tool_choice"] = {"type": kind} | (
                {"name": self.offered[-1]} if kind == "tool" else {}
            )
            if kind in ("any", "tool"):
                body["thinking"] = {"type": "disabled"}
        return body


class Responses(Requests):
    def parts(self, kind, media):
        def part():
            if media and self.chance(0.3):
                image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
                return self.choice([image, {"type": "input_file", "file_id": "x"}])
            return {"type": kind, "text": self.text()}

        return self.text() if self.chance(0.4) else [part(), *self.some(part, 2)]

    def function(self, name):
        tool = {"type": "function", "name": name, "parameters": self.object_schema(1)}
        if self.is_strict:
            return self.fields(tool | {"strict": True}, description=self.text())
        return self.fields(tool, description=self.text(), strict=False)

    def namespace(self, name):
        tools = [self.function(name) for name in self.sample(NAMES, self.randint(1, 2))]
        return {"type": "namespace", "name": name, "description": self.text(), "tools": tools}

    def tools(self):
        self.is_strict = self.chance(0.3)  # all or none
        tools = [self.function(name) for name in self.sample(NAMES, self.randint(1, 3))]
        others = [self.namespace("fs"), self.namespace("mcp__a_"), {"type": "web_search"}]
        others += [{"type": "custom", "name": "apply_patch", "description": self.text()}]
        return tools + self.sample(others, self.randint(0, 4) * (not self.is_strict))

    def reasoning(self):
        parts = self.some(lambda: {"type": "reasoning_text", "text": self.text()}, 2)
        return self.fields({"type": "reasoning", "summary": []}, content=parts, id="rs_1")

    def message(self, role, media=False):
        kind = "output_text" if role == "assistant" else "input_text"
        return self.fields({"role": role, "content": self.parts(kind, media)}, type="message")

    def call_and_output(self, call_id):
        if self.chance(0.3):
            call = {"type": "custom_tool_call", "name": "apply_patch", "input": self.text()}
        else:
            call = {
                "type": "function_call",
                "name": self.choice(NAMES),
                "arguments": self.arguments(),
            }
            call = self.fields(call, namespace=self.choice(["fs", "mcp__a_"]))
        output = {"type": call["type"] + "_output", "output": self.parts("input_text", True)}
        return call | {"call_id": call_id}, output | {"call_id": call_id}

    def turn(self, is_last):
        role = self.choice(["user", "user", "assistant", "system", "developer", "tool", "tool"])
        if role not in ("assistant", "tool"):
            return [self.message(role, role == "user" and not is_last)]
        items = self.some(self.reasoning, 2) + self.some(lambda: self.message("assistant"), 2)
        if role == "assistant":
            return [*items, self.message("assistant")]
        ids = [f"{i}{self.getrandbits(32)}" for i in self.sample(IDS, self.randint(1, 3))]
        calls, outputs = zip(*map(self.call_and_output, ids), strict=True)
        return [*items, *calls, *self.sample(outputs, len(outputs))]

    def request(self):
        turns = [self.turn(left == 0) for left in reversed(range(self.randint(1, 6)))]
        items = [item for turn in turns for item in turn]
        body = self.fields(
            {"input": items if self.chance(0.9) else "Hi." + self.text()},
            instructions=self.text(),
            reasoning={"effort": self.choice(EFFORTS[:-1])},
            store=False,
        )
        if self.chance(0.6):
            body["tools"] = self.tools()
            named = {"type": "function", "name": body["tools"][0]["name"]}
            body["tool_choice"] = self.choice(["auto", "auto", "none", "required", named])
            if body["tool_choice"] in ("required", named):
                body["reasoning"] = {"effort": "none"}
        elif self.chance(0.4):
            schema = self.object_schema(1)
            body["text"] = {"format": {"type": "json_schema", "name": "n", "schema": schema}}
        return body
