"""The load that ../cost describes, through pika."""

import os
import threading

import pika  # type: ignore[import-not-found]

WINDOW = 1000
parameters = pika.URLParameters(os.environ["AMQP_URL"])
consumer, publisher = (pika.BlockingConnection(parameters).channel() for _ in range(2))
queue = consumer.queue_declare("", exclusive=True).method.queue
room = threading.Semaphore(WINDOW)


def publish() -> None:
    while room.acquire():
        publisher.basic_publish("", queue, bytes(1024))


threading.Thread(target=publish, daemon=True).start()
consumer.basic_qos(prefetch_count=WINDOW)
for delivery, _, _ in consumer.consume(queue):
    consumer.basic_ack(delivery.delivery_tag)
    room.release()
    if delivery.delivery_tag % WINDOW == 0:
        print(delivery.delivery_tag, flush=True)
