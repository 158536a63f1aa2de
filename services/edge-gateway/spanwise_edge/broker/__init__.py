"""A site's MQTT broker: amqtt, with its subscribers' queues on disk."""
