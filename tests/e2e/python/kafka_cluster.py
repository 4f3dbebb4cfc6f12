"""Runs librdkafka's mock cluster, and reads a cluster with Confluent's consumer.

Usage: kafka_cluster.py [SERVERS]. With SERVERS it only reads that cluster. It prints the port on which it takes calls:
one line of JSON, `[name, arguments...]`, for each connection.
"""

import ctypes
import json
import select
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import suppress
from pathlib import Path

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

BROKER = 1
PATIENCE = 60


class Mock:
    """Python has no binding for it, so this calls the library that the package brings."""

    def __init__(self):
        libraries = Path(confluent_kafka.__file__).parent.with_name("confluent_kafka.libs")
        self.library = ctypes.CDLL(str(next(libraries.glob("librdkafka*"))))
        self.library.rd_kafka_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        self.library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        owner = ctypes.c_void_p(self.library.rd_kafka_new(0, None, None, 0))
        self.cluster = ctypes.c_void_p(self.library.rd_kafka_mock_cluster_new(owner, 1))
        self.servers = self.call("cluster_bootstraps").decode()

    def call(self, name, *arguments):
        arguments = [it.encode() if isinstance(it, str) else it for it in arguments]
        return getattr(self.library, f"rd_kafka_mock_{name}")(self.cluster, *arguments)

    def advertise(self, address):
        host, port = address.rsplit(":", 1)
        self.call("broker_set_host_port", BROKER, host, int(port))

    def answer(self, api_key, error, delay_ms):
        self.call("broker_push_request_error_rtts", BROKER, api_key, ctypes.c_size_t(1), error, delay_ms)

    def answers_left(self, api_key):
        count = ctypes.c_size_t()
        self.call("broker_error_stack_cnt", BROKER, api_key, ctypes.byref(count))
        return count.value

    def refuse_topic(self, topic, error):
        self.call("topic_set_error", topic, error)

    def serve_tls(self, certificate, key, client_authority):
        """The mock has no TLS, so this puts Python's in front of it. Gives the port."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_authority)
        context.load_cert_chain(certificate, key)
        context.verify_mode = ssl.CERT_REQUIRED
        host, port = self.servers.rsplit(":", 1)

        class Relay(socketserver.BaseRequestHandler):
            def handle(self):
                with suppress(OSError), context.wrap_socket(self.request, server_side=True) as client:
                    relay(client, socket.create_connection((host, int(port))))

        return serve(Relay)


def relay(client, broker):
    """In one thread, since a TLS socket cannot be shared."""
    with broker:
        while True:
            ready = [client] if client.pending() else select.select([client, broker], [], [])[0]
            for side in ready:
                data = side.recv(1 << 16)
                if not data:
                    return
                (broker if side is client else client).sendall(data)


def text(data):
    return None if data is None else data.decode()


class Reader:
    def __init__(self, servers):
        self.settings = {
            "bootstrap.servers": servers,
            "group.id": "test",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
        }

    def topics(self):
        consumer = Consumer(self.settings)
        found = consumer.list_topics(timeout=PATIENCE).topics
        consumer.close()
        return {name: len(topic.partitions) for name, topic in found.items()}

    def offsets(self, topic):
        partitions = [TopicPartition(topic, number) for number in range(self.topics().get(topic, 0))]
        consumer = Consumer(self.settings)
        total = sum(consumer.get_watermark_offsets(it, timeout=PATIENCE)[1] for it in partitions)
        consumer.close()
        return total

    def read(self, topic):
        """All its messages, a partition at a time."""
        unread = set(range(self.topics().get(topic, 0)))
        consumer = Consumer(self.settings)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        messages = []
        while unread:
            message = consumer.poll(PATIENCE)
            if message.error() is None:
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                raise KafkaException(message.error())
        consumer.close()
        return [
            {
                "topic": topic,
                "partition": message.partition(),
                "key": text(message.key()),
                "value": text(message.value()),
                "headers": {name: text(value) for name, value in message.headers() or []},
            }
            for message in sorted(messages, key=lambda it: (it.partition(), it.offset()))
        ]


def serve(handler):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever).start()
    return server.server_address[1]


def main():
    mock = None if sys.argv[1:] else Mock()
    servers = mock.servers if mock else sys.argv[1]
    reader = Reader(servers)

    class Call(socketserver.StreamRequestHandler):
        def handle(self):
            name, *arguments = json.loads(self.rfile.readline())
            function = getattr(reader, name, None) or getattr(mock, name)
            self.wfile.write(json.dumps(function(*arguments)).encode())

    print(f"ready {serve(Call)} {servers}", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
