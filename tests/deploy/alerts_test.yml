# For `promtool test rules`. Series have one value a minute.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: no leader, whether its schedulers stand by or are gone, but not in a takeover
    interval: 1m
    input_series:
      - {series: 'fairtide_leader{pool="standing-by", instance="a"}', values: 1 1 0+0x120}
      - {series: 'fairtide_leader{pool="gone", instance="a"}', values: 1 1 stale}
      - {series: 'fairtide_leader{pool="taken-over", instance="a"}', values: 1 1 stale}
      - {series: 'fairtide_leader{pool="taken-over", instance="b"}', values: 0 0 0 1+0x120}
    alert_rule_test:
      - {eval_time: 3m, alertname: FairtideNoLeader}
      - {eval_time: 100m, alertname: FairtideNotScraped}
      - eval_time: 4m
        alertname: FairtideNoLeader
        exp_alerts: &leaderless
          - exp_labels: {pool: standing-by, severity: critical}
            exp_annotations:
              summary: Nothing schedules pool standing-by.
              action: &reach Read the schedulers' logs, and check that they can reach Kafka.
          - exp_labels: {pool: gone, severity: critical}
            exp_annotations: {summary: Nothing schedules pool gone., action: *reach}
      - {eval_time: 100m, alertname: FairtideNoLeader, exp_alerts: *leaderless}

  - name: nothing was ever scraped
    interval: 1m
    alert_rule_test:
      - {eval_time: 5m, alertname: FairtideNotScraped}
      - eval_time: 10m
        alertname: FairtideNotScraped
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus sees no Fairtide scheduler.
              action: Check that the schedulers run with --http, and are scrape targets.

  - name: no bridge, whether out of step or gone, but not in a takeover or beside a standby
    interval: 1m
    input_series:
      - {series: 'fairtide_bridge_working{pool="p", cluster="stuck"}', values: 1 1 0+0x120}
      - {series: 'fairtide_bridge_working{pool="p", cluster="gone"}', values: 1 1 stale}
      - {series: 'fairtide_bridge_working{pool="q", cluster="gone"}', values: 1+0x120}
      - {series: 'fairtide_bridge_working{pool="p", cluster="c", instance="a"}', values: 1 1 stale}
      - series: 'fairtide_bridge_working{pool="p", cluster="c", instance="b"}'
        values: 0 0 0 0 1+0x120
      - {series: 'fairtide_bridge_working{pool="p", cluster="c", instance="c"}', values: 0+0x120}
    alert_rule_test:
      - {eval_time: 6m, alertname: FairtideNoBridge}
      - eval_time: 7m
        alertname: FairtideNoBridge
        exp_alerts: &unbridged
          - exp_labels: {pool: p, cluster: stuck, severity: critical}
            exp_annotations:
              summary: No bridge works for cluster stuck of pool p.
              action: &reach-both
                Read the bridges' logs, and check that they can reach Kafka and the API server.
          - exp_labels: {pool: p, cluster: gone, severity: critical}
            exp_annotations:
              summary: No bridge works for cluster gone of pool p.
              action: *reach-both
      - {eval_time: 100m, alertname: FairtideNoBridge, exp_alerts: *unbridged}

  - name: lag that lasts through a takeover, but not a burst
    interval: 1m
    input_series:
      - series: 'fairtide_input_lag_offsets{pool="p", topic="jobs", instance="a"}'
        values: 50000 50000 50000 stale
      - series: 'fairtide_input_lag_offsets{pool="p", topic="jobs", instance="b"}'
        values: _ _ _ 50000+0x10
      - series: 'fairtide_input_lag_offsets{pool="p", topic="pods", instance="b"}'
        values: _ _ _ 900000 900000 900000 0+0x10
    alert_rule_test:
      - {eval_time: 4m, alertname: FairtideInputLag}
      - eval_time: 5m
        alertname: FairtideInputLag
        exp_alerts:
          - exp_labels: {pool: p, topic: jobs, severity: warning}
            exp_annotations:
              summary: Pool p is 50000 offsets behind on jobs.
              action: Look for a flood or an open transaction, or give the scheduler more CPU.

  - name: a transaction that stays open, but not a run of short ones
    interval: 1m
    input_series:
      - series: 'fairtide_input_open_transaction_seconds{pool="p", topic="jobs"}'
        values: 0 30 90 150 0
      - series: 'fairtide_input_open_transaction_seconds{pool="p", topic="pods"}'
        values: 5 20 5 20 5
    alert_rule_test:
      - {eval_time: 1m, alertname: FairtideOpenTransaction}
      - eval_time: 2m
        alertname: FairtideOpenTransaction
        exp_alerts:
          - exp_labels: {pool: p, topic: jobs, severity: critical}
            exp_annotations:
              summary: An open transaction holds back jobs of pool p.
              action:
                Find its producer with `kafka-transactions.sh describe-producers`, and restart it.
      - {eval_time: 4m, alertname: FairtideOpenTransaction}

  - name: slow rounds, but not quick ones or none
    interval: 1m
    input_series:
      - {series: 'fairtide_schedule_cycle_seconds_sum{pool="slow"}', values: 0+30x20}
      - {series: 'fairtide_schedule_cycle_seconds_count{pool="slow"}', values: 0+10x20}
      - {series: 'fairtide_schedule_cycle_seconds_sum{pool="quick"}', values: 0+30x20}
      - {series: 'fairtide_schedule_cycle_seconds_count{pool="quick"}', values: 0+600x20}
      - {series: 'fairtide_schedule_cycle_seconds_sum{pool="idle"}', values: 9+0x20}
      - {series: 'fairtide_schedule_cycle_seconds_count{pool="idle"}', values: 1+0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: FairtideSlowRounds}
      - eval_time: 15m
        alertname: FairtideSlowRounds
        exp_alerts:
          - exp_labels: {pool: slow, severity: warning}
            exp_annotations:
              summary: Rounds of pool slow take 3.0 s on average.
              action: See the time by phase. Slow commits are Kafka's; the rest needs CPU.

  - name: one reject, for a while, but not a restart
    interval: 1m
    input_series:
      - {series: 'fairtide_rejects_total{pool="p"}', values: 0 0 0 1+0x30}
      - {series: 'fairtide_rejects_total{pool="restarted"}', values: 7 7 7 0+0x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: FairtideRejects}
      - eval_time: 4m
        alertname: FairtideRejects
        exp_alerts:
          - exp_labels: {pool: p, severity: warning}
            exp_annotations:
              summary: Pool p has rejected input events.
              action: The scheduler's log and the rejects topic give each one's cause.
      - {eval_time: 20m, alertname: FairtideRejects}

  - name: a starved queue, but not one that has its share, is idle, or whose pods soon start
    interval: 1m
    input_series:
      - {series: 'fairtide_actual_share{pool="p", queue="starved"}', values: 0.1+0x40}
      - {series: 'fairtide_adjusted_fair_share{pool="p", queue="starved"}', values: 0.4+0x40}
      - {series: 'fairtide_queue_longest_wait_seconds{pool="p", queue="starved"}', values: 0+60x40}
      - {series: 'fairtide_actual_share{pool="p", queue="served"}', values: 0.4+0x40}
      - {series: 'fairtide_adjusted_fair_share{pool="p", queue="served"}', values: 0.4+0x40}
      - {series: 'fairtide_queue_longest_wait_seconds{pool="p", queue="served"}', values: 0+60x40}
      - {series: 'fairtide_actual_share{pool="p", queue="idle"}', values: 0+0x40}
      - {series: 'fairtide_adjusted_fair_share{pool="p", queue="idle"}', values: 0+0x40}
      - {series: 'fairtide_queue_longest_wait_seconds{pool="p", queue="idle"}', values: 0+0x40}
      - {series: 'fairtide_actual_share{pool="p", queue="brisk"}', values: 0.05+0x40}
      - {series: 'fairtide_adjusted_fair_share{pool="p", queue="brisk"}', values: 0.2+0x40}
      - {series: 'fairtide_queue_longest_wait_seconds{pool="p", queue="brisk"}', values: 30+0x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: FairtideQueueStarved}
      - eval_time: 32m
        alertname: FairtideQueueStarved
        exp_alerts:
          - exp_labels: {pool: p, queue: starved, severity: warning}
            exp_annotations:
              summary: Queue starved of pool p waits with under half its share.
              action: Run `fairtide explain` on a waiting pod, and check that preemption is on.

  - name: no gateway, but not in a takeover or in a pool that never had one
    interval: 1m
    input_series:
      - {series: 'fairtide_leader{pool="without"}', values: 1+0x120}
      - {series: 'fairtide_gateway_leader{pool="gone", instance="a"}', values: 1 1 stale}
      - {series: 'fairtide_gateway_leader{pool="taken-over", instance="a"}', values: 1 1 stale}
      - {series: 'fairtide_gateway_leader{pool="taken-over", instance="b"}', values: 0 0 0 1+0x120}
    alert_rule_test:
      - {eval_time: 3m, alertname: FairtideNoGateway}
      - eval_time: 100m
        alertname: FairtideNoGateway
        exp_alerts:
          - exp_labels: {pool: gone, severity: critical}
            exp_annotations:
              summary: No gateway serves the teams of pool gone.
              action: Read the gateways' logs, and check that they can reach Kafka.

  - name: a feed that stays behind and a topic that stays unread, but not ones that recover
    interval: 1m
    input_series:
      - {series: 'fairtide_gateway_feed_lag_offsets{pool="stuck"}', values: 5000+0x20}
      - {series: 'fairtide_gateway_feed_lag_offsets{pool="fine"}', values: 5000+0x8 0+0x12}
      - {series: 'fairtide_gateway_unread_topics{pool="stuck"}', values: 1+0x20}
      - {series: 'fairtide_gateway_unread_topics{pool="fine"}', values: 1+0x8 0+0x12}
    alert_rule_test:
      - {eval_time: 8m, alertname: FairtideFeedLag}
      - {eval_time: 8m, alertname: FairtideTeamUnread}
      - eval_time: 11m
        alertname: FairtideFeedLag
        exp_alerts:
          - exp_labels: {pool: stuck, severity: warning}
            exp_annotations:
              summary: The feed of pool stuck is 5000 offsets behind its rounds.
              action: Read the leading gateway's log, or give it more CPU.
      - eval_time: 11m
        alertname: FairtideTeamUnread
        exp_alerts:
          - exp_labels: {pool: stuck, severity: warning}
            exp_annotations:
              summary: The gateway of pool stuck can't read a team's topic.
              action: Its log names the topic and the cause.

  - name: a gap for an hour, even one that a gateway meets before it is first scraped
    interval: 1m
    input_series:
      - {series: 'fairtide_gateway_gaps_total{pool="running"}', values: 0+0x9 1+0x80}
      - {series: 'fairtide_gateway_gaps_total{pool="started"}', values: _x10 1+0x80}
      - {series: 'fairtide_gateway_gaps_total{pool="fine"}', values: _x10 0+0x80}
    alert_rule_test:
      - {eval_time: 9m, alertname: FairtideGatewayGap}
      - eval_time: 12m
        alertname: FairtideGatewayGap
        exp_alerts:
          - exp_labels: {pool: running, severity: critical}
            exp_annotations:
              summary: Rounds or submissions of pool running were deleted unread.
              action: &which The gateway's log and the feed say which. Have the teams check their jobs.
          - exp_labels: {pool: started, severity: critical}
            exp_annotations:
              summary: Rounds or submissions of pool started were deleted unread.
              action: *which
      - {eval_time: 75m, alertname: FairtideGatewayGap}

  - name: an archive that fails, never succeeded or is suspended, but not a daily one or another CronJob
    interval: 5m
    input_series:
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="failing", cronjob="fairtide-archive"}', values: 300+300x60}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="failing", cronjob="fairtide-archive"}', values: 60+0x60}
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="never", cronjob="a-fairtide-archive"}', values: 0+300x60}
      - {series: 'kube_cronjob_spec_suspend{namespace="suspended", cronjob="fairtide-a-archive"}', values: 1+0x60}
      - {series: 'kube_cronjob_spec_suspend{namespace="daily", cronjob="fairtide-archive"}', values: 0+0x60}
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="daily", cronjob="fairtide-archive"}', values: 0+0x60}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="daily", cronjob="fairtide-archive"}', values: _x6 1800+0x54}
      - {series: 'kube_cronjob_status_last_schedule_time{namespace="failing", cronjob="mail-archive"}', values: 0+0x60}
    alert_rule_test:
      - {eval_time: 175m, alertname: FairtideArchiveFailing}
      - eval_time: 185m
        alertname: FairtideArchiveFailing
        exp_alerts:
          - exp_labels: {namespace: failing, cronjob: fairtide-archive, severity: warning}
            exp_annotations:
              summary: The CronJob failing/fairtide-archive has stopped succeeding.
              action: &read Read its last Job's log, and check that it isn't suspended or its volume full.
          - exp_labels: {namespace: never, cronjob: a-fairtide-archive, severity: warning}
            exp_annotations:
              summary: The CronJob never/a-fairtide-archive has stopped succeeding.
              action: *read
          - exp_labels: {namespace: suspended, cronjob: fairtide-a-archive, severity: warning}
            exp_annotations:
              summary: The CronJob suspended/fairtide-a-archive has stopped succeeding.
              action: *read
