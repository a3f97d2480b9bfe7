import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses a new topic as the managed service in its name would. */
public class ManagedTopics implements CreateTopicPolicy {
    private static final long NINETY_DAYS_MS = 90L * 24 * 3600 * 1000;
    private static final Set<String> FIXED_BY_CONFLUENT =
        Set.of("compression.type", "min.cleanable.dirty.ratio");
    private static final Set<String> ALLOWED_BY_SERVERLESS =
        Set.of("cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms");

    @Override
    public void validate(RequestMetadata request) {
        request.configs().forEach((key, value) -> {
            if (refuses(request.topic(), key, value)) {
                throw new PolicyViolationException(key + " can't be " + value + " here");
            }
        });
    }

    private static boolean refuses(String topic, String key, String value) {
        if (topic.contains("confluent")) {
            return FIXED_BY_CONFLUENT.contains(key)
                || key.equals("segment.bytes") && Long.parseLong(value) < 52_428_800;
        }
        if (topic.contains("serverless")) {
            return !ALLOWED_BY_SERVERLESS.contains(key);
        }
        if (topic.contains("event-hubs") && key.equals("retention.ms")) {
            return value.equals("-1") || Long.parseLong(value) > NINETY_DAYS_MS;
        }
        return false;
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
