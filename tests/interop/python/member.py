"""A member of a group through librdkafka, with the flags and output of `peer member`.

Run it with `tests/interop/kafka python`. See ../java/Peer.java.
"""

import argparse
import json
import sys
import threading

from confluent_kafka import Consumer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--bootstrap-server", "--topic", "--group", "--assignor"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--protocol", choices=("classic", "consumer"), default="classic")
    parser.add_argument("--pattern")
    options = parser.parse_args()

    settings = {
        "bootstrap.servers": options.bootstrap_server,
        "group.id": options.group,
        "group.protocol": options.protocol,
        "enable.auto.commit": "false",
    }
    if options.protocol == "classic":
        settings["partition.assignment.strategy"] = options.assignor
        settings["heartbeat.interval.ms"] = "100"
    else:
        settings["group.remote.assignor"] = options.assignor
    consumer = Consumer(settings)
    consumer.subscribe([f"^{options.pattern}" if options.pattern else options.topic])
    try:
        report_until_input_closes(consumer)
    finally:
        consumer.close()


def report_until_input_closes(consumer: Consumer) -> None:
    reader = threading.Thread(target=sys.stdin.read, daemon=True)
    reader.start()
    printed: dict[str, list[int]] = {}
    while reader.is_alive():
        message = consumer.poll(0.05)
        if message is not None and message.error() is not None:
            sys.exit(f"member.py: {message.error()}")
        owned: dict[str, list[int]] = {}
        for topic, number in sorted((p.topic, p.partition) for p in consumer.assignment()):
            owned.setdefault(topic, []).append(number)
        if owned != printed:
            print(json.dumps(owned), flush=True)
            printed = owned


if __name__ == "__main__":
    main()
