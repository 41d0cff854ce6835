"""An agent that waits on a slow tool and comes back to a warm cache.

    pip install openai
    keepwarm simulate --port 8399 --lifetime 3s &
    python examples/own_agent.py http://127.0.0.1:8399/v1

For a real provider, give its URL, set MOONSHOT_API_KEY, and leave out `in_seconds`.
"""

import os
import sys
import time

from openai import OpenAI

import keepwarm

key = os.environ.get("MOONSHOT_API_KEY", "sk-made-up")
messages = [
    {"role": "system", "content": "You review code. " + "Prefer small functions. " * 3000},
    {"role": "user", "content": "Start the test suite."},
]

in_seconds = {"lifetime": "3s", "mode": "fixed", "interval": "1s"}

with keepwarm.proxy(sys.argv[1], enabled=True, provider="kimi", **in_seconds) as warm:
    client = OpenAI(base_url=warm.url, api_key=key)
    first = client.chat.completions.create(model="kimi-k3", messages=messages)

    time.sleep(4)  # The test suite outlasts the cache.

    messages.append({"role": "assistant", "content": first.choices[0].message.content})
    messages.append({"role": "user", "content": "It passed. What next?"})
    usage = client.chat.completions.create(model="kimi-k3", messages=messages).usage
    warm.end()

    (session,) = warm.status()["sessions"]
    print(
        f"{usage.prompt_tokens_details.cached_tokens} of {usage.prompt_tokens} tokens were cached"
    )
    print(f"{session['probes']} probes, net ${session['net_usd']:.4f}")
