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

      - alert: FairtideNoGateway
        expr: >-
          group by (pool) (last_over_time(fairtide_gateway_leader[1d]))
          unless group by (pool) (fairtide_gateway_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway serves the teams of pool {{ $labels.pool }}.
          action: Read the gateways' logs, and check that they can reach Kafka.

      - alert: FairtideFeedLag
        expr: max by (pool) (fairtide_gateway_feed_lag_offsets) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The feed of pool {{ $labels.pool }} is {{ $value }} offsets behind its rounds.
          action: Read the leading gateway's log, or give it more CPU.

      - alert: FairtideGatewayGap
        # A gateway meets a gap as it starts, often before its count of 0 is scraped.
        expr: >-
          group by (pool) (
            increase(fairtide_gateway_gaps_total[1h]) > 0
            or (fairtide_gateway_gaps_total > 0 unless fairtide_gateway_gaps_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: Rounds or submissions of pool {{ $labels.pool }} were deleted unread.
          action: The gateway's log and the feed say which. Have the teams check their jobs.

      - alert: FairtideTeamUnread
        expr: max by (pool) (fairtide_gateway_unread_topics) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway of pool {{ $labels.pool }} can't read a team's topic.
          action: Its log names the topic and the cause.

      - alert: FairtideArchiveFailing
        # From kube-state-metrics. By the last run that was due, which holds for any schedule.
        expr: >-
          group by (namespace, cronjob) (
            (
              kube_cronjob_status_last_schedule_time{cronjob=~".*fairtide.*-archive"}
              unless kube_cronjob_status_last_successful_time >= kube_cronjob_status_last_schedule_time
            )
            or kube_cronjob_spec_suspend{cronjob=~".*fairtide.*-archive"} == 1
          )
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: The CronJob {{ $labels.namespace }}/{{ $labels.cronjob }} has stopped succeeding.
          action: Read its last Job's log, and check that it isn't suspended or its volume full.
