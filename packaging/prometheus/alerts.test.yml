# promtool test rules packaging/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: slow requests fire from ten in five minutes, and resolve
    interval: 1m
    input_series:
      - { series: 'iowatch_start_time_seconds{instance="a"}', values: -9000x30 }
      - { series: 'iowatch_slow_requests_total{instance="a",device="sda",op="write"}', values: 500x9 530x20 }
      - { series: 'iowatch_slow_requests_total{instance="a",device="sdb",op="write"}', values: 0+1x30 }
    alert_rule_test:
      # The 500 that were there at the first scrape are history.
      - { eval_time: 2m, alertname: IowatchSlowRequests }
      - eval_time: 11m
        alertname: IowatchSlowRequests
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, device: sda, op: write }
            exp_annotations:
              summary: sda on a is slow
              description: >-
                30 write requests reached the slow threshold in five minutes.
                `iowatch --device sda` on the host shows whose they are.
      - { eval_time: 16m, alertname: IowatchSlowRequests }

  - name: a restart is not a burst
    interval: 1m
    input_series:
      - { series: 'iowatch_start_time_seconds{instance="a"}', values: -9000x9 590x10 }
      - { series: 'iowatch_slow_requests_total{instance="a",device="sda",op="read"}', values: 500x9 0x10 }
      - { series: 'iowatch_request_errors_total{instance="a",device="sda",op="read"}', values: 7x9 0x10 }
    alert_rule_test:
      - { eval_time: 11m, alertname: IowatchSlowRequests }
      - { eval_time: 11m, alertname: IowatchRequestErrors }

  - name: errors fire on a known device, on a new one, and just after the start
    interval: 1m
    input_series:
      - { series: 'iowatch_start_time_seconds{instance="a"}', values: -9000x20 }
      - { series: 'iowatch_request_errors_total{instance="a",device="sda",op="read"}', values: 0x9 2x10 }
      - { series: 'iowatch_request_errors_total{instance="a",device="sdb",op="read"}', values: _x10 3x10 }
      - { series: 'iowatch_start_time_seconds{instance="b"}', values: _x10 590x10 }
      - { series: 'iowatch_request_errors_total{instance="b",device="sda",op="read"}', values: _x10 4x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: IowatchRequestErrors }
      - eval_time: 11m
        alertname: IowatchRequestErrors
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, device: sda, op: read }
            exp_annotations:
              summary: sda on a is failing requests
              description: 2 read requests failed in five minutes. The kernel's log has the errors.
          - exp_labels: { severity: critical, instance: a, device: sdb, op: read }
            exp_annotations:
              summary: sdb on a is failing requests
              description: 3 read requests failed in five minutes. The kernel's log has the errors.
          - exp_labels: { severity: critical, instance: b, device: sda, op: read }
            exp_annotations:
              summary: sda on b is failing requests
              description: 4 read requests failed in five minutes. The kernel's log has the errors.
      - { eval_time: 17m, alertname: IowatchRequestErrors }

  - name: stuck requests fire only when they stay
    interval: 1m
    input_series:
      - { series: 'iowatch_stuck_requests{instance="a",device="sda"}', values: 0 1 0 4 4 0 }
    alert_rule_test:
      - { eval_time: 1m, alertname: IowatchStuckRequests }
      - eval_time: 4m
        alertname: IowatchStuckRequests
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, device: sda }
            exp_annotations:
              summary: sda on a is not answering
              description: >-
                It has had stuck requests for a minute, 4 at present. Look for timeouts and resets
                in the kernel's log.
      - { eval_time: 5m, alertname: IowatchStuckRequests }

  - name: losses fire only when they go on, and not for the few that a kernel withholds
    interval: 1m
    input_series:
      - { series: 'iowatch_lost_total{instance="a",cause="ring_full"}', values: 0+5x20 }
      - { series: 'iowatch_lost_total{instance="a",cause="names"}', values: 0x10 900x10 }
      - { series: 'iowatch_lost_total{instance="a",cause="switches"}', values: 0+600x20 }
      - { series: 'iowatch_lost_total{instance="a",cause="unpaired"}', values: 0+60x20 }
      - { series: 'iowatch_lost_total{instance="a",cause="unseen"}', values: 0+6000x20 }
      - { series: 'iowatch_requests_total{instance="a",device="sda",op="read"}', values: 0+60000x20 }
      - { series: 'iowatch_lost_total{instance="idle",cause="unpaired"}', values: 0+2x20 }
      - { series: 'iowatch_requests_total{instance="idle",device="sda",op="read"}', values: 0+10x20 }
    alert_rule_test:
      - eval_time: 12m
        alertname: IowatchLosingEvents
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, cause: ring_full }
            exp_annotations:
              summary: iowatch on a keeps losing events
              description: The cause is ring_full. Its other figures are incomplete.
          - exp_labels: { severity: warning, instance: a, cause: unseen }
            exp_annotations:
              summary: iowatch on a keeps losing events
              description: The cause is unseen. Its other figures are incomplete.

  - name: only iowatch's own textfile can be stale
    interval: 1m
    input_series:
      - { series: 'node_textfile_mtime_seconds{instance="a",file="/t/iowatch.prom"}', values: 0+60x5 300x10 }
      - { series: 'node_textfile_mtime_seconds{instance="a",file="/t/apt.prom"}', values: 0x15 }
    alert_rule_test:
      - { eval_time: 7m, alertname: IowatchTextfileStale }
      - eval_time: 10m
        alertname: IowatchTextfileStale
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, file: /t/iowatch.prom }
            exp_annotations:
              summary: iowatch's metrics on a are stale
              description: >-
                /t/iowatch.prom has not changed for 5m 0s. iowatch has stopped, or cannot write
                there; `journalctl -u iowatch` says which.

  - name: a target that stays down fires
    interval: 1m
    input_series:
      - { series: 'up{job="iowatch",instance="a"}', values: 1 0x10 }
    alert_rule_test:
      - { eval_time: 3m, alertname: IowatchDown }
      - eval_time: 7m
        alertname: IowatchDown
        exp_alerts:
          - exp_labels: { severity: warning, job: iowatch, instance: a }
            exp_annotations:
              summary: iowatch on a cannot be scraped
              description: "`systemctl status iowatch` on the host says whether it is running."

  - name: an incident fires even between two scrapes, a dead mount for as long as it lasts, and a blip never
    interval: 1m
    input_series:
      - { series: 'iowatch_start_time_seconds{instance="a"}', values: -9000x40 }
      - { series: 'iowatch_incident_held_seconds_total{instance="a",kind="neighbour",victim="api",culprit="backup"}', values: _x10 7.6x20 15x10 }
      - { series: 'iowatch_incident_open{instance="a",kind="neighbour",victim="api",culprit="backup"}', values: _x10 0x30 }
      - { series: 'iowatch_incident_held_seconds_total{instance="a",kind="remote_fs",victim="web",culprit="/mnt"}', values: _x16 30+60x4 270x20 }
      - { series: 'iowatch_incident_open{instance="a",kind="remote_fs",victim="web",culprit="/mnt"}', values: _x16 1x4 0x20 }
      - { series: 'iowatch_incident_held_seconds_total{instance="a",kind="errors",victim="db",culprit="sda"}', values: _x17 0x20 }
      - { series: 'iowatch_incident_open{instance="a",kind="errors",victim="db",culprit="sda"}', values: _x17 1 0x20 }
      - { series: 'iowatch_incident_held_seconds_total{instance="a",kind="device",victim="cron",culprit="sda"}', values: _x10 0.2x30 }
      - { series: 'iowatch_incident_open{instance="a",kind="device",victim="cron",culprit="sda"}', values: _x10 1 0x30 }
    alert_rule_test:
      - { eval_time: 9m, alertname: IowatchIncident }
      - eval_time: 11m
        alertname: IowatchIncident
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: neighbour, victim: api, culprit: backup }
            exp_annotations:
              summary: backup holds up api on a
              description: >-
                The victim is api, the culprit is backup, and the kind is neighbour.
                `sudo iowatch history --from "1h ago"` on the host lists the incident, and with
                `--id` gives its evidence and its remedy.
      - eval_time: 20m
        alertname: IowatchIncident
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: remote_fs, victim: web, culprit: /mnt }
            exp_annotations:
              summary: /mnt holds up web on a
              description: >-
                The victim is web, the culprit is /mnt, and the kind is remote_fs.
                `sudo iowatch history --from "1h ago"` on the host lists the incident, and with
                `--id` gives its evidence and its remedy.
          - exp_labels: { severity: warning, instance: a, kind: errors, victim: db, culprit: sda }
            exp_annotations:
              summary: sda holds up db on a
              description: >-
                The victim is db, the culprit is sda, and the kind is errors.
                `sudo iowatch history --from "1h ago"` on the host lists the incident, and with
                `--id` gives its evidence and its remedy.
      - { eval_time: 28m, alertname: IowatchIncident }
      - eval_time: 32m
        alertname: IowatchIncident
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: neighbour, victim: api, culprit: backup }
            exp_annotations:
              summary: backup holds up api on a
              description: >-
                The victim is api, the culprit is backup, and the kind is neighbour.
                `sudo iowatch history --from "1h ago"` on the host lists the incident, and with
                `--id` gives its evidence and its remedy.
