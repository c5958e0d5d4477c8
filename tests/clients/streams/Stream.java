// The load that ../cost describes, through RabbitMQ's Java client.

import com.rabbitmq.client.*;
import java.io.IOException;
import java.util.concurrent.Semaphore;

public class Stream {
    static final int WINDOW = 1000;

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(System.getenv("AMQP_URL"));
        Channel consumer = factory.newConnection().createChannel();
        Channel publisher = factory.newConnection().createChannel();
        String queue = consumer.queueDeclare().getQueue();
        Semaphore room = new Semaphore(WINDOW);
        consumer.basicQos(WINDOW);
        consumer.basicConsume(queue, false, new DefaultConsumer(consumer) {
            @Override
            public void handleDelivery(String tag, Envelope envelope, AMQP.BasicProperties properties, byte[] body)
                    throws IOException {
                consumer.basicAck(envelope.getDeliveryTag(), false);
                room.release();
                if (envelope.getDeliveryTag() % WINDOW == 0) {
                    System.out.println(envelope.getDeliveryTag());
                }
            }
        });
        byte[] body = new byte[1024];
        while (true) {
            room.acquire();
            publisher.basicPublish("", queue, null, body);
        }
    }
}
