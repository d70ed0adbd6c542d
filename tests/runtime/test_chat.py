import json

import numpy as np
import pytest

from gatewise.runtime.features.chat import Chat, is_request, read_chat
from gatewise.runtime.features.chat_profile import ChatProfile
from gatewise.runtime.features.words import tokenise

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}}
ASKED = {"role": "user", "content": "Weather in Oslo?"}
CALL = {"name": "weather", "arguments": "{}"}

COMPLETIONS = {
    "model": "a",
    "messages": [
        {"role": "developer", "content": "Be brief."},
        ASKED,
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": CALL}]},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    "tool_choice": "required",
    "response_format": {"type": "json_schema", "json_schema": {"name": "w", "schema": SCHEMA}},
    "reasoning_effort": "high",
    "max_completion_tokens": 50,
    "temperature": 0,
}
RESPONSES = {
    "model": "b",
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Weather in Oslo?"}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "1", **CALL},
        {"type": "function_call_output", "call_id": "1", "output": "Rain"},
    ],
    "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
    "tool_choice": "required",
    "text": {"format": {"type": "json_schema", "name": "w", "schema": SCHEMA}},
    "reasoning": {"effort": "high"},
    "max_output_tokens": 50,
    "temperature": 0,
}
MESSAGES = {
    "model": "c",
    "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    "messages": [
        ASKED,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "weather"}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "Rain"}]},
    ],
    "tools": [{"name": "weather", "input_schema": SCHEMA}],
    "tool_choice": {"type": "any"},
    "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}},
    "max_tokens": 50,
    "temperature": 0,
}


def chat(prompt="a", **fields):
    return read_chat({"messages": [{"role": "user", "content": prompt}], **fields})


def test_a_request_reads_the_same_in_every_form():
    read = read_chat(COMPLETIONS)
    assert (read.prompt, read.others) == ("Weather in Oslo?", ("Rain", "weather"))
    assert (read.temperature, read.max_tokens, read.unknown_fields) == (0, 50, set())
    assert read.traits == {
        "system": "Be brief.",
        "conversation": "True",
        "last_role": "tool",
        "tools": "[weather]",
        "tool_choice": "required",
        "response_format": "json_schema",
        "schema": "{properties:{town:{type:string}},type:object}",
        "reasoning_effort": "high",
    }
    for body in (COMPLETIONS, RESPONSES, MESSAGES):
        assert read_chat(body) == read_chat(json.dumps(body, indent=1)) == read


def test_defaults_and_nulls_leave_a_plain_prompt_plain():
    defaults = {"n": 1, "tools": [], "response_format": {"type": "text"}, "modalities": ["text"]}
    defaults |= {"thinking": {"type": "disabled"}, "audio": None, "guided_json": None, "seed": 3}
    forms = [[ASKED], json.dumps([ASKED]), np.array([ASKED]), {"input": ASKED["content"]}]
    for form in [*forms, ASKED["content"], {"messages": [ASKED], **defaults}]:
        assert read_chat(form)._replace(turns=()) == Chat("Weather in Oslo?")


@pytest.mark.parametrize("kind", ["image_url", "input_image", "image"])
def test_an_image_is_a_trait_and_tells_requests_apart(kind):
    first, second = (chat([{"type": "text", "text": "a"}, {"type": kind, "url": n}]) for n in "xy")
    assert (first.prompt, first.traits) == ("a", {"media": "[image]"})
    assert first.content != second.content


@pytest.mark.parametrize(
    "cell", ["[1, 2]", '{"input": "a", "target": "b"}', "{a}", {"messages": []}, [], [{"x": 1}], 5]
)
def test_other_values_are_no_requests(cell):
    assert not is_request(cell)
    assert read_chat(cell) == (Chat(cell) if isinstance(cell, str) else None)


@pytest.mark.parametrize("junk", [5, "x", [5], [[]], {"type": []}, [{"type": {}}], 1e400, True])
def test_a_field_of_the_wrong_type_is_still_read(junk):
    for field in {*COMPLETIONS, *RESPONSES, *MESSAGES, "n", "modalities"} - {"messages"}:
        assert chat(**{field: junk}).prompt == "a"
    for field in ("role", "content", "tool_calls", "type"):
        assert read_chat([ASKED | {field: junk}, ASKED]).prompt == ASKED["content"]


def test_a_request_that_was_cut_off_is_not_taken_for_a_prompt():
    profile = ChatProfile.learn([chat("a"), chat("b")])
    assert profile.covers(read_chat("c"))
    assert not profile.covers(read_chat(json.dumps(COMPLETIONS)[:80]))


def test_a_few_rare_system_prompts_do_not_let_a_new_one_in():
    common = [chat(f"q{n}", system="Be brief.") for n in range(50)]
    profile = ChatProfile.learn([*common, chat(system="Rare."), chat()])
    assert all(map(profile.covers, [common[0], chat(system="Rare."), chat()]))
    assert not profile.covers(chat(system="New."))
    assert not ChatProfile.learn(common).covers(chat()), "every training request had one"


def test_system_prompts_are_text_where_they_do_not_repeat():
    own = [chat(system=f"You help user {n}.") for n in range(20)]
    profile = ChatProfile.learn([chat(f"q{n}", system="Be brief.") for n in range(50)] + 2 * own)
    assert profile.covers(chat(system="New."))
    assert profile.context(chat(system="New.")) == "New."
    assert profile.context(chat(system="Be brief.")) == ""


def test_a_field_that_the_reader_does_not_know_must_have_been_seen():
    profile = ChatProfile.learn([chat("a", call_number=1), chat("b", call_number=2)])
    assert profile.covers(chat(call_number=3))
    assert profile.covers(chat())
    assert not profile.covers(chat(guided_json=SCHEMA))


def test_a_word_in_the_context_is_another_term():
    alone, both = tokenise(["prove"]).buckets, tokenise(["prove"], ["prove"]).buckets
    assert both[:2].tolist() == alone.tolist()
    assert len(set(both)) == 4
