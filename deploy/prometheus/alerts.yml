# Each rule drops the instance, so that a change of leader doesn't restart its clock.
groups:
  - name: fairtide
    rules:
      - alert: FairtideNoLeader
        # The pools of the last day, since a pool whose schedulers are all down exports nothing.
        expr: >-
          group by (pool) (last_over_time(fairtide_leader[1d]))
          unless group by (pool) (fairtide_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nothing schedules pool {{ $labels.pool }}.
          action: Read the schedulers' logs, and check that they can reach Kafka.

      - alert: FairtideNotScraped
        expr: absent(fairtide_leader)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus sees no Fairtide scheduler.
          action: Check that the schedulers run with --http, and are scrape targets.

      - alert: FairtideNoBridge
        expr: >-
          group by (pool, cluster) (last_over_time(fairtide_bridge_working[1d]))
          unless group by (pool, cluster) (fairtide_bridge_working == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No bridge works for cluster {{ $labels.cluster }} of pool {{ $labels.pool }}.
          action: Read the bridges' logs, and check that they can reach Kafka and the API server.

      - alert: FairtideInputLag
        expr: max by (pool, topic) (fairtide_input_lag_offsets) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is {{ $value }} offsets behind on {{ $labels.topic }}.
          action: Look for a flood or an open transaction, or give the scheduler more CPU.

      - alert: FairtideOpenTransaction
        expr: max by (pool, topic) (fairtide_input_open_transaction_seconds) > 60
        labels: {severity: critical}
        annotations:
          summary: An open transaction holds back {{ $labels.topic }} of pool {{ $labels.pool }}.
          action: Find its producer with `kafka-transactions.sh describe-producers`, and restart it.

      - alert: FairtideSlowRounds
        # By the mean, which holds for any buckets.
        expr: >-
          sum by (pool) (rate(fairtide_schedule_cycle_seconds_sum[5m]))
          / sum by (pool) (rate(fairtide_schedule_cycle_seconds_count[5m])) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rounds of pool {{ $labels.pool }} take {{ $value | printf "%.1f" }} s on average.
          action: See the time by phase. Slow commits are Kafka's; the rest needs CPU.

      - alert: FairtideRejects
        expr: sum by (pool) (increase(fairtide_rejects_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has rejected input events.
          action: The scheduler's log and the rejects topic give each one's cause.

      - alert: FairtideQueueStarved
        expr: >-
          max by (pool, queue) (fairtide_actual_share)
          < 0.5 * max by (pool, queue) (fairtide_adjusted_fair_share)
          and max by (pool, queue) (fairtide_queue_longest_wait_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} of pool {{ $labels.pool }} waits with under half its share.
          action: Run `fairtide explain` on a waiting pod, and check that preemption is on.
