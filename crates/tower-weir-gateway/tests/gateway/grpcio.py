"""A grpcio server, and a grpcio client that tests it through the gateway.

    grpcio.py serve ADDRESS
    grpcio.py call GATEWAY_ADDRESS SERVER_PID
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import grpc

PATIENCE = 60


def serve(address: str) -> None:
    started, cancelled = threading.Event(), threading.Event()

    def echo(request: bytes, context: grpc.ServicerContext) -> bytes:
        context.set_trailing_metadata([("note-bin", dict(context.invocation_metadata())["note-bin"])])
        return request

    def fail(_: bytes, context: grpc.ServicerContext) -> None:
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing: 100% é")

    def hang(_: bytes, context: grpc.ServicerContext) -> bytes:
        if not context.add_callback(cancelled.set):
            cancelled.set()
        started.set()
        cancelled.wait()
        return b""

    def wait_for(event: bytes, _: grpc.ServicerContext) -> bytes:
        {b"start": started, b"cancel": cancelled}[event].wait()
        return b""

    unary = grpc.unary_unary_rpc_method_handler
    methods = {
        "Echo": unary(echo),
        "Fail": unary(fail),
        "Hang": unary(hang),
        "WaitFor": unary(wait_for),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda messages, _: messages),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("t", methods)])
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def failure(call: Callable[[], object]) -> tuple[str, str]:
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError("the call succeeded")


def call(address: str, server_pid: int) -> None:
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    outbox: Queue[bytes | None] = Queue()
    chat: Iterator[bytes] = channel.stream_stream("/t/Chat")(iter(outbox.get, None))

    def assert_chat_is_alive() -> None:
        outbox.put(b"hello")
        assert next(chat) == b"hello"

    assert_chat_is_alive()
    for message in [b"", os.urandom(3_000_000)]:
        metadata = [("note-bin", b"\x00\xff")]
        reply, done = channel.unary_unary("/t/Echo").with_call(message, PATIENCE, metadata)
        assert reply == message and list(done.trailing_metadata()) == metadata
    assert failure(lambda: channel.unary_unary("/t/Fail")(b"")) == ("NOT_FOUND", "no such thing: 100% é")
    assert failure(lambda: channel.unary_unary("/t/Absent")(b""))[0] == "UNIMPLEMENTED"

    hanging = channel.unary_unary("/t/Hang").future(b"")
    channel.unary_unary("/t/WaitFor")(b"start", PATIENCE)
    hanging.cancel()
    channel.unary_unary("/t/WaitFor")(b"cancel", PATIENCE)

    os.kill(server_pid, signal.SIGSTOP)
    calls = [channel.unary_unary("/t/Fail").future(b"", 0.2) for _ in range(100)]
    assert {failure(call.result)[0] for call in calls} == {"DEADLINE_EXCEEDED"}
    os.kill(server_pid, signal.SIGCONT)
    assert_chat_is_alive()

    os.kill(server_pid, signal.SIGKILL)
    assert failure(lambda: next(chat))[0] == "UNAVAILABLE"
    outbox.put(None)


if sys.argv[1] == "serve":
    serve(sys.argv[2])
else:
    call(sys.argv[2], int(sys.argv[3]))
