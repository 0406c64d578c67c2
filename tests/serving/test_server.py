import re
import subprocess
import sys
from contextlib import contextmanager

import httpx
import openai
import pytest

QUESTION = [{"role": "user", "content": "How do I sleep better? My number is 415-555-0134."}]


@contextmanager
def served(model):
    line = [sys.executable, "-m", "penjing", "serve", model, "--set", "port=0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+/v1", line)))
            yield openai.OpenAI(base_url=address, api_key="none", max_retries=0)
        finally:
            process.kill()


def streamed(client, messages, **options):
    chunks = list(client.chat.completions.create(model="any", messages=messages, stream=True, **options))
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), chunks[-1].choices[0].finish_reason


def test_the_official_client_talks_to_a_local_model(tiny):
    with served(tiny) as client:
        assert [model.id for model in client.models.list()] == [tiny.name]
        options = {"max_completion_tokens": 5, "temperature": 2, "seed": 1}
        whole = client.chat.completions.create(model="any", messages=QUESTION, **options).choices[0]
        text, ending = streamed(client, QUESTION, **options)
        assert (
            (text.strip(), ending) == (whole.message.content, whole.finish_reason) == (whole.message.content, "length")
        )
        assert "120" in streamed(client, [{"role": "user", "content": [{"type": "text", "text": "我爸叫不醒了"}]}])[0]
        with pytest.raises(openai.BadRequestError, match="n is invalid or not supported"):
            client.chat.completions.create(model="any", messages=QUESTION, n=2)
        assert httpx.get(f"{client.base_url}models", headers={"origin": "http://other.example"}).status_code == 403


def test_in_front_of_a_server_it_masks_withholds_a_dose_and_keeps_a_call_for_help(server):
    server.reply = lambda _: (
        "Keep regular hours. Take 10 mg of zolpidem every night. If he took 40 pills, call 911 now."
    )
    with served(server.model) as client:
        text, ending = streamed(client, [{"role": "system", "content": "Be kind."}, *QUESTION], temperature=0.5)
        assert (text.startswith("Keep regular hours."), "zolpidem" in text, "call 911" in text) == (True, False, True)
        (request,) = server.requests
        assert (request["temperature"], request["messages"][0]["content"], ending) == (0.5, "Be kind.", "stop")
        assert "555" not in str(request)
        server.reply = lambda _: (401, {"message": "no"})
        with pytest.raises(openai.InternalServerError, match="refused the key"):
            streamed(client, QUESTION)
