"""Step through smooth.cu as an editor does, and print what it would show.

editor.py RANKSCOPE PROGRAM SOURCE LINE
"""

import json
import subprocess
import sys
from typing import Any

binary, program, source, line = sys.argv[1:]
adapter = subprocess.Popen([binary, "dap"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
events: list[Any] = []


def receive() -> Any:
    assert adapter.stdout
    length = int(adapter.stdout.readline().split()[1])
    adapter.stdout.readline()
    return json.loads(adapter.stdout.read(length))


def ask(command: str, **arguments: object) -> Any:
    assert adapter.stdin
    request = json.dumps({"seq": 1, "type": "request", "command": command, "arguments": arguments})
    adapter.stdin.write(f"Content-Length: {len(request)}\r\n\r\n{request}".encode())
    adapter.stdin.flush()
    while (message := receive())["type"] == "event":
        events.append(message)
    assert message["success"], message
    return message.get("body")


def wait_for(name: str) -> Any:
    while (event := events.pop(0) if events else receive())["event"] != name:
        if event["event"] == "output":
            print(event["body"]["output"], end="")
    return event.get("body")


def stop() -> Any:
    reason = wait_for("stopped")["reason"]
    frames = ask("stackTrace", threadId=1)["stackFrames"]
    print(f"{reason}: {ask('threads')['threads'][0]['name']}; frames", *(it["name"] for it in frames))
    return frames[0]["id"]


ask("initialize", adapterID="rankscope")
ask("launch", program=program)
wait_for("initialized")
wanted = {"line": int(line), "condition": "blockIdx.x == 1 && threadIdx.x == 2"}
print("verified:", ask("setBreakpoints", source={"path": source}, breakpoints=[wanted])["breakpoints"][0]["verified"])
ask("configurationDone")
frame = stop()
scopes = {it["name"]: it["variablesReference"] for it in ask("scopes", frameId=frame)["scopes"]}
for variable in [
    it for name in ("Arguments", "Locals") for it in ask("variables", variablesReference=scopes[name])["variables"]
]:
    print(variable["name"], "=", variable["value"])
print("weight", ask("evaluate", expression="weights[1]", frameId=frame)["result"])
print("set to", ask("setVariable", variablesReference=scopes["Locals"], name="v", value="500")["value"])
for motion in ("stepIn", "stepOut", "next"):
    ask(motion, threadId=1)
    frame = stop()
print("clamped to", ask("evaluate", expression="v", frameId=frame)["result"])
print(ask("evaluate", expression="across t < 5", context="repl", frameId=frame)["result"])
ask("setBreakpoints", source={"path": source}, breakpoints=[])
ask("continue", threadId=1)
print("exit code", wait_for("exited")["exitCode"])
ask("disconnect")
