"""One rank with the real RAS of NCCL 2.32.7 for x86-64, and no GPU.

It takes the arguments and variables of fake-rank, and NCCL_LIBRARY. NCCL cannot make a
communicator without a GPU, so this lays one out by hand, and starts RAS through the library's
local symbols. The offsets move in each release.
"""

import argparse
import ctypes
import os
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

# In struct ncclComm.
COMM_SIZE = 4 << 20
PEERS = 0x70A0
PEERS_ARE_VALID = 0x70D0
IDENTITY = 0x120F20
ABORT_FLAG = 0x1220B0
COUNTS = 0x124298
PEER_SIZE = 0xB8

COMM_HASH = 0x1000
HOST_HASH = 1
FIRST_PID_HASH = 2
ALL_REDUCES = 6650

parser = argparse.ArgumentParser()
parser.add_argument("directory", type=Path)
parser.add_argument("--behind", type=int)
parser.add_argument("--stopped", type=int)
arguments = parser.parse_args()
rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])


def publish(name, content):
    draft = arguments.directory / f"draft.{rank}"
    draft.write_bytes(content)
    draft.rename(arguments.directory / f"{name}.{rank}")


def from_all(name):
    files = [arguments.directory / f"{name}.{peer}" for peer in range(size)]
    while not all(file.exists() for file in files):
        time.sleep(0.05)
    return b"".join(file.read_bytes() for file in files)


def wait_for_mesh():
    """RAS joins its peers in the background."""
    host, port = os.environ["NCCL_RAS_ADDR"].rsplit(":", 1)
    whole_reports = 0
    while whole_reports < size:
        with socket.create_connection((host, int(port))) as server:
            server.sendall(b"SET FORMAT json\nSTATUS\n")
            is_whole = f'"ranks_count": {size},' in server.makefile().read()
        whole_reports = whole_reports + 1 if is_whole else 0


path = os.environ["NCCL_LIBRARY"]
nccl = ctypes.CDLL(path)
table = subprocess.check_output(["nm", "--defined-only", path], text=True)
symbols = {name: int(at, 16) for at, _, name in map(str.split, table.splitlines())}
base = ctypes.cast(nccl.ncclGetUniqueId, ctypes.c_void_p).value - symbols["ncclGetUniqueId"]


def call(symbol, *values):
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t)
    assert function(base + symbols[symbol])(*values) == 0, symbol


peers = ctypes.create_string_buffer(PEER_SIZE * size)
for peer in range(size):
    hashes = COMM_HASH + HOST_HASH, COMM_HASH + FIRST_PID_HASH + peer
    struct.pack_into("iiiQQ", peers, PEER_SIZE * peer, peer, peer, peer, *hashes)
abort_flag = ctypes.c_uint32()
comm = ctypes.create_string_buffer(COMM_SIZE)
struct.pack_into("P", comm, PEERS, ctypes.addressof(peers))
struct.pack_into("?", comm, PEERS_ARE_VALID, True)
struct.pack_into("Qiiii", comm, IDENTITY, COMM_HASH, rank, size, rank, rank)
struct.pack_into("P", comm, ABORT_FLAG, ctypes.addressof(abort_flag))
struct.pack_into("5Q", comm, COUNTS, 0, 0, 0, 0, ALL_REDUCES - (arguments.behind == rank))

# struct rasRankInit, to whose address NCCL adds the port.
address = struct.pack("H2x4s", socket.AF_INET, socket.inet_aton("127.0.0.1"))
fields = address, os.getpid(), rank, rank, HOST_HASH, FIRST_PID_HASH + rank
own = ctypes.create_string_buffer(struct.pack("28siiiQQ", *fields), 56)
assert nccl.ncclGetUniqueId(ctypes.create_string_buffer(128)) == 0
call("_Z15ncclRasCommInitP8ncclCommP11rasRankInit", ctypes.addressof(comm), ctypes.addressof(own))
publish("record", own.raw)

# NCCL frees these.
records = from_all("record")
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_size_t
everyone = libc.malloc(len(records))
ctypes.memmove(everyone, records, len(records))
call("_Z15ncclRasAddRanksP11rasRankIniti", everyone, size)

wait_for_mesh()
publish("joined", b"")
from_all("joined")
publish("rank", b"")
if arguments.stopped == rank:
    os.kill(os.getpid(), signal.SIGSTOP)
signal.pause()
