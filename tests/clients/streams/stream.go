// The load that ../cost describes, through amqp091-go.
package main

import (
	"context"
	"fmt"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"
)

const window = 1000

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	open := func() *amqp.Channel { return must(must(amqp.Dial(os.Getenv("AMQP_URL"))).Channel()) }
	consumer, publisher := open(), open()
	queue := must(consumer.QueueDeclare("", false, false, true, false, nil)).Name
	ahead := make(chan struct{}, window)
	go func() {
		message := amqp.Publishing{Body: make([]byte, 1024)}
		for {
			ahead <- struct{}{}
			must(0, publisher.PublishWithContext(context.Background(), "", queue, false, false, message))
		}
	}()
	must(0, consumer.Qos(window, 0, false))
	for delivery := range must(consumer.Consume(queue, "", false, false, false, false, nil)) {
		must(0, delivery.Ack(false))
		<-ahead
		if delivery.DeliveryTag%window == 0 {
			fmt.Println(delivery.DeliveryTag)
		}
	}
}
