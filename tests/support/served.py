"""A stand-in for llama-server, whose model is described by the GGUF file that it is given.

`python -m tests.support.served -m FILE --port N`. It notes its start and end in servers.log, beside the file.
"""

import argparse
import hashlib
import json
import os
import random
import re
import signal
import sys
from pathlib import Path

from tests.support.server import FakeServer, is_probe


def write_model(path, quant="Q8_0", size=1000, name="Demo", weights=0, header=(), **behaviour):
    """`behaviour` has `wrong`, the share of cases that the model misses, and may have `crashes`.

    With `dies_at`, the server ends at a request that this pattern finds, and with `calls_none` the model
    calls no tool. It takes `holds` MB, and expects to take `plans` MiB. `weights` bytes follow the header.
    """
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_token_list(["a", "b"])
    writer.add_token_scores([0.0, 1.0])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant}"])
    writer.add_description(f"behaviour {json.dumps(behaviour)}\n".ljust(size))
    for key, value in dict(header).items():
        writer.add_uint32(key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with path.open("ab") as file:
        file.write(random.Random(size).randbytes(weights))
    return path


def missing(share):
    """Return a model that answers as the expert does, but for a fixed share of the questions."""
    from tests.support.expert import expert

    def model(body):
        luck = hashlib.sha256(json.dumps(body["messages"]).encode()).digest()[0] / 256
        return "No idea." if luck < share and not is_probe(body) else expert(body)

    return model


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("-m", type=Path)
    parser.add_argument("--port", type=int)
    parser.add_argument("-c")
    parser.add_argument("-np")
    parser.add_argument("-ctk", default="f16")
    parser.add_argument("--broken", action="store_true")
    parser.add_argument("--fit")
    parser.add_argument("--list-devices", action="store_true")
    args, _ = parser.parse_known_args()
    if args.list_devices:
        sys.exit(print("Available devices:", os.environ.get("DEVICES", "  (none)"), sep="\n"))
    behaviour = json.loads(args.m.read_bytes().partition(b"behaviour ")[2].partition(b"\n")[0])
    if plans := behaviour.get("plans"):
        print("| memory breakdown [MiB] | total   free    self   model   context   compute    unaccounted |")
        print(f"|   - CUDA0 (A card)     | 24000 = 900 + ( {plans - 3} =  {plans - 5} +  1 +  1) + 9 |")
        print(
            "|   - Host               |                 3 =   1 +     1 +      1                |", flush=True
        )
    if args.fit:
        sys.exit(print("loading"))
    _held = b"x" * (behaviour.get("holds", 0) * 10**6)
    if behaviour.get("crashes"):
        sys.exit("error loading model: unknown tensor type")
    is_broken = args.broken or os.environ.get("LLAMA_ARG_BROKEN")
    able = missing(1 if is_broken else behaviour.get("wrong", 0))

    def model(body):
        if "dies_at" in behaviour and re.search(behaviour["dies_at"], str(body)):
            os._exit(1)
        if behaviour.get("calls_none") and body.get("tools"):
            return "I would rather not."
        return "I forget." if args.ctk == "q4_0" and len(str(body["messages"])) > 5000 else able(body)

    def note(event):
        with args.m.with_name("servers.log").open("a") as log:
            print(event, args.m.name, os.getpid(), args.np, args.c, file=log)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print("loading", flush=True)
    for device, size in behaviour.get("buffers", {}).items():
        print(f"load_tensors: {device} model buffer size = {size:8.2f} MiB", flush=True)
    note("start")
    FakeServer(model, name=args.m.name, port=args.port)
    signal.sigwait([signal.SIGTERM])
    note("end")


if __name__ == "__main__":
    main()
