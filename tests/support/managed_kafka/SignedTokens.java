import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Takes a token in MSK's form, from a known access key. No signature is checked. */
public class SignedTokens implements AuthenticateCallbackHandler {
    private static final Pattern REQUEST = Pattern.compile(
        "https://kafka\\.eu-west-1\\.amazonaws\\.com/\\?Action=kafka-cluster%3AConnect&.*"
            + "X-Amz-Credential=KNOWN%2F.*X-Amz-Signature=\\p{XDigit}{64}.*");

    private record Token(String value, String principalName, long lifetimeMs)
        implements OAuthBearerToken {
        public Set<String> scope() {
            return Set.of();
        }

        public Long startTimeMs() {
            return null;
        }
    }

    @Override
    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback validation) {
                String value = validation.tokenValue();
                byte[] url = Base64.getUrlDecoder().decode(value);
                Matcher request = REQUEST.matcher(new String(url, StandardCharsets.UTF_8));
                if (request.matches()) {
                    validation.token(new Token(value, "role", System.currentTimeMillis() + 900_000));
                } else {
                    validation.error("access_denied", null, null);
                }
            }
        }
    }

    @Override
    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {}

    @Override
    public void close() {}
}
