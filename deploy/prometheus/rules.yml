# Written by `python -m generate` from generate/rules.py. Needs Prometheus 2.42 or later.
# docs/runbook.md explains each alert, and docs/metrics.md each recorded series.
groups:
- name: recall-monitor
  rules:
  - record: instance:recall_monitor:up
    expr: |-
      up{job="recall-monitor"}
      or (up and (recall_monitor_source_up or last_over_time(instance:recall_monitor:up[1h])))
  - record: instance:recall_monitor:worker
    expr: last_over_time(recall_monitor_worker[2m]) == 1 and on (cluster, env, namespace, job, service) last_over_time(recall_monitor_worker[7d])
      == 0
  - record: deployment:recall_monitor:blind
    expr: |-
      group by (cluster, env, namespace, job, service) (instance:recall_monitor:up == 0 or recall_monitor_source_up == 0 or recall_monitor_behind_seconds > 60)
      or 0 * group by (cluster, env, namespace, job, service) (instance:recall_monitor:up)
      or group by (cluster, env, namespace, job, service) (last_over_time(instance:recall_monitor:up[1d]))
  - record: deployment:classifier_alert:held
    expr: |-
      max by (cluster, env, namespace, job, service, model, class, version, segment_by, segment, severity, alert) (
        last_over_time(classifier_alert[2m]) or last_over_time(classifier_segment_alert[2m])
      )
      or (last_over_time(deployment:classifier_alert:held[10m]) == 1 and on (cluster, env, namespace, job, service) deployment:recall_monitor:blind == 1)
  - alert: ClassRecallDrop
    expr: last_over_time(deployment:classifier_alert:held{alert="ClassRecallDrop"}[10m]) == 1
    annotations:
      summary: Recall of {{ $labels.class }} ({{ $labels.model }} {{ $labels.version }}{{ with $labels.segment_by
        }}, {{ . }} {{ $labels.segment }}{{ end }}) has dropped
      description: '{{ $series := printf `last_over_time({__name__=~"classifier_alert_fired_timestamp_seconds|classifier_segment_alert_fired_timestamp_seconds",cluster=%q,env=%q,namespace=%q,job=%q,service=%q,model=%q,version=%q,class=%q,severity=%q,alert=%q,segment_by=%q,segment=%q}[1d])`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service $labels.model $labels.version
        $labels.class $labels.severity $labels.alert $labels.segment_by $labels.segment }}{{ with printf "%s ==
        scalar(max(%[1]s))" $series | query }}{{ with sortByLabel "instance" . | first }}{{ .Labels.explanation
        }}{{ with .Labels.rule }} Rule: {{ . }}.{{ end }}{{ end }}{{ else }}The monitor has been silent for over
        a day, and this alert was firing when it last answered.{{ end }}{{ $series := printf `floor(last_over_time({__name__=~"classifier_alert_start_timestamp_seconds|classifier_segment_alert_start_timestamp_seconds",cluster=%q,env=%q,namespace=%q,job=%q,service=%q,model=%q,version=%q,class=%q,severity=%q,alert=%q,segment_by=%q,segment=%q}[1d]))`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service $labels.model $labels.version
        $labels.class $labels.severity $labels.alert $labels.segment_by $labels.segment }}{{ with printf "%s ==
        scalar(max(%[1]s))" $series | query }}{{ with sortByLabel "instance" . | first }} It began at about {{ humanizeTimestamp
        .Value }}.{{ end }}{{ end }}'
      page_url: '{{ $series := printf `last_over_time({__name__=~"classifier_alert_fired_timestamp_seconds|classifier_segment_alert_fired_timestamp_seconds",cluster=%q,env=%q,namespace=%q,job=%q,service=%q,model=%q,version=%q,class=%q,severity=%q,alert=%q,segment_by=%q,segment=%q}[1d])`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service $labels.model $labels.version
        $labels.class $labels.severity $labels.alert $labels.segment_by $labels.segment }}{{ with printf "%s ==
        scalar(max(%[1]s))" $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url
        (print "http://" .Labels.instance) }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{
        end }}'
      runbook_url: docs/runbook.md#classrecalldrop
  - alert: ClassNoLongerPredicted
    expr: last_over_time(deployment:classifier_alert:held{alert="ClassNoLongerPredicted"}[10m]) == 1
    annotations:
      summary: '{{ $labels.class }} ({{ $labels.model }} {{ $labels.version }}{{ with $labels.segment_by }}, {{
        . }} {{ $labels.segment }}{{ end }}) is no longer predicted'
      description: '{{ $series := printf `last_over_time({__name__=~"classifier_alert_fired_timestamp_seconds|classifier_segment_alert_fired_timestamp_seconds",cluster=%q,env=%q,namespace=%q,job=%q,service=%q,model=%q,version=%q,class=%q,severity=%q,alert=%q,segment_by=%q,segment=%q}[1d])`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service $labels.model $labels.version
        $labels.class $labels.severity $labels.alert $labels.segment_by $labels.segment }}{{ with printf "%s ==
        scalar(max(%[1]s))" $series | query }}{{ with sortByLabel "instance" . | first }}{{ .Labels.explanation
        }}{{ with .Labels.rule }} Rule: {{ . }}.{{ end }}{{ end }}{{ else }}The monitor has been silent for over
        a day, and this alert was firing when it last answered.{{ end }}{{ $series := printf `floor(last_over_time({__name__=~"classifier_alert_start_timestamp_seconds|classifier_segment_alert_start_timestamp_seconds",cluster=%q,env=%q,namespace=%q,job=%q,service=%q,model=%q,version=%q,class=%q,severity=%q,alert=%q,segment_by=%q,segment=%q}[1d]))`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service $labels.model $labels.version
        $labels.class $labels.severity $labels.alert $labels.segment_by $labels.segment }}{{ with printf "%s ==
        scalar(max(%[1]s))" $series | query }}{{ with sortByLabel "instance" . | first }} It began at about {{ humanizeTimestamp
        .Value }}.{{ end }}{{ end }}'
      page_url: '{{ $series := printf `last_over_time({__name__=~"classifier_alert_fired_timestamp_seconds|classifier_segment_alert_fired_timestamp_seconds",cluster=%q,env=%q,namespace=%q,job=%q,service=%q,model=%q,version=%q,class=%q,severity=%q,alert=%q,segment_by=%q,segment=%q}[1d])`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service $labels.model $labels.version
        $labels.class $labels.severity $labels.alert $labels.segment_by $labels.segment }}{{ with printf "%s ==
        scalar(max(%[1]s))" $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url
        (print "http://" .Labels.instance) }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{
        end }}'
      runbook_url: docs/runbook.md#classnolongerpredicted
  - alert: RecallMonitorDown
    expr: deployment:recall_monitor:blind == 1 unless on (cluster, env, namespace, job, service) (instance:recall_monitor:up
      == 1 unless instance:recall_monitor:worker)
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: No replica of {{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} answers
      description: No class is being watched. Alerts that were firing stay so until the monitor is back.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitordown
  - alert: RecallMonitorSourceDown
    expr: max by (cluster, env, namespace, job, service) (last_over_time(recall_monitor_source_up[2m]) unless instance:recall_monitor:worker)
      == 0
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} cannot read its source'
      description: No class is being watched. The monitor's page and log give the cause.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorsourcedown
  - alert: RecallMonitorAlertsHeld
    expr: |-
      min by (cluster, env, namespace, job, service) (
        max without (topic, partition) (last_over_time(recall_monitor_partition_holds_alerts[2m])) unless instance:recall_monitor:worker
      ) == 1
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} judges nothing while a partition
        is stalled'
      description: Records are partitioned by predicted class, so the others would mislead. /readyz gives the cause.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitoralertsheld
  - alert: RecallMonitorReplicaBlind
    expr: |-
      count by (cluster, env, namespace, job, service) (instance:recall_monitor:up == 0 or recall_monitor_source_up == 0)
      and on (cluster, env, namespace, job, service) (last_over_time(recall_monitor_source_up[2m]) == 1 unless instance:recall_monitor:worker)
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: A replica of {{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} is down or cannot
        read its source
      description: 'Replicas that cannot see: {{ $value }}. Another still can.'
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorreplicablind
  - alert: RecallMonitorFallingBehind
    expr: max by (cluster, env, namespace, job, service) (last_over_time(recall_monitor_behind_seconds[2m])) > 300
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} is behind its source'
      description: It is {{ humanizeDuration $value }} behind, so scores and alerts are that late.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorfallingbehind
  - alert: RecallMonitorPartitionStalled
    expr: max by (cluster, env, namespace, job, service, topic, partition) (last_over_time(recall_monitor_partition_stalled[2m]))
      == 1
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} is stuck on {{ $labels.topic }}
        partition {{ $labels.partition }}'
      description: Its records are missing from the scores until it moves. /readyz gives the cause.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorpartitionstalled
  - alert: RecallMonitorRejectingMessages
    expr: |-
      max by (cluster, env, namespace, job, service, reason) (
        (increase(recall_monitor_messages_total{result="rejected",reason!="tombstone"}[15m]) >= 5)
        / ignoring (result, reason) group_left ()
        sum without (result, reason) (increase(recall_monitor_messages_total[15m]))
      ) > 0.01
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} is rejecting messages: {{ $labels.reason
        }}'
      description: '{{ humanizePercentage $value }} of the messages of the last 15 minutes are not in the scores.'
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorrejectingmessages
  - alert: RecallMonitorLateEvents
    expr: |-
      max by (cluster, env, namespace, job, service) (
        (min without (window) (increase(recall_monitor_late_events_total[2m])) >= 5)
        / sum without (result, reason) (increase(recall_monitor_messages_total[2m]))
      ) > 0.5
      or max by (cluster, env, namespace, job, service) (
        (min without (window) (increase(recall_monitor_late_events_total[1h])) >= 5)
        / sum without (result, reason) (increase(recall_monitor_messages_total[1h]))
      ) > 0.5
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: Most events reach {{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} too old for every
        window
      description: They are in no score. A producer's clock or the time field may be wrong.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorlateevents
  - alert: RecallMonitorDetailCut
    expr: count by (cluster, env, namespace, job, service) (max by (cluster, env, namespace, job, service, model)
      (last_over_time(classifier_detail_cut[2m])) == 1)
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} has more series than its budget'
      description: 'Models whose scores are not all exported: {{ $value }}. Every class is still watched.'
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitordetailcut
  - alert: RecallMonitorLostRecords
    expr: max by (cluster, env, namespace, job, service, reason) (increase(recall_monitor_lost_records_total[1h]))
      > 0
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} has lost records: {{ $labels.reason
        }}'
      description: About {{ printf "%.0f" $value }} records of the last hour are missing from the scores.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorlostrecords
  - alert: RecallMonitorReloadFailed
    expr: min by (cluster, env, namespace, job, service) (last_over_time(recall_monitor_config_last_reload_successful[2m]))
      == 0
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} has refused its new configuration'
      description: It goes on with the old settings, but would not start again. Its page and log give the mistake.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorreloadfailed
  - alert: RecallMonitorStateNotSaved
    expr: min by (cluster, env, namespace, job, service) (last_over_time(recall_monitor_state_up[2m])) == 0
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} cannot save its state'
      description: A restart would go back to the last save, and a join reads nothing until saving works.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#recallmonitorstatenotsaved
- name: recall-monitor-labels
  interval: 1m
  rules:
  - record: model:classifier_labels_arrived:timestamp_seconds
    expr: |-
      time() * group by (cluster, env, namespace, job, service, model) (changes(classifier_last_labelled_timestamp_seconds[5m]) > 0)
      or (last_over_time(model:classifier_labels_arrived:timestamp_seconds[1h]) and on (cluster, env, namespace, job, service, model) last_over_time(classifier_definition_info[2m]))
      or time() * group by (cluster, env, namespace, job, service, model) (classifier_definition_info)
  - record: model:classifier_label_pause:seconds
    expr: |-
      model:classifier_labels_arrived:timestamp_seconds - model:classifier_labels_arrived:timestamp_seconds offset 2m
      unless on (cluster, env, namespace, job, service) max_over_time(deployment:recall_monitor:blind[10m]) == 1
  - alert: ClassifierNoLabels
    expr: |-
      time() - model:classifier_labels_arrived:timestamp_seconds > 3600
      unless time() - model:classifier_labels_arrived:timestamp_seconds
      < 2 * max_over_time(model:classifier_label_pause:seconds[8d])
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: No truth is arriving for {{ $labels.model }}
      description: None has come for {{ humanizeDuration $value }}, so a drop in recall cannot be seen.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#classifiernolabels
  - alert: ClassUnseen
    expr: |-
      max by (cluster, env, namespace, job, service, model) (last_over_time(classifier_last_labelled_timestamp_seconds[2m]))
      - on (cluster, env, namespace, job, service, model) group_right ()
      max by (cluster, env, namespace, job, service, model, class) (last_over_time(classifier_last_example_timestamp_seconds[2m]) and last_over_time(classifier_watched[2m]) == 1)
      > clamp_min(
        20 * max by (cluster, env, namespace, job, service, model, class) (last_over_time(classifier_example_gap_seconds[2m])), 86400
      )
    for: 1h
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.class }} ({{ $labels.model }}) has had no examples for far longer than usual'
      description: Truths have come for {{ humanizeDuration $value }} without one, so its recall is unknown.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#classunseen
  - alert: ClassifierUnevenCoverage
    expr: min by (cluster, env, namespace, job, service, model, class) (last_over_time(classifier_withheld_recall_lower{window="longest",reason="uneven"}[2m]))
    for: 15m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: Recall of {{ $labels.class }} ({{ $labels.model }}) cannot be known
      description: Some predicted classes get far fewer labels than others. It is at least {{ printf "%.2f" $value
        }}{{ $series := printf `classifier_withheld_recall_upper{window="longest",reason="uneven",cluster=%q,env=%q,namespace=%q,job=%q,service=%q,model=%q,class=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service $labels.model $labels.class }}{{
        with printf "%s == scalar(max(%[1]s))" $series | query }}{{ with sortByLabel "instance" . | first }} and
        at most {{ printf "%.2f" .Value }}{{ end }}{{ end }}. Set default_truth or sampled, if either holds.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#classifierunevencoverage
  - alert: ClassifierTooManyVersions
    expr: max by (cluster, env, namespace, job, service, model) (increase(classifier_overflow_events_total{field="version"}[1h]))
      > 0
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} has more versions in service than max_versions'
      description: Those past it are judged together as __other__, where a bad one can hide among good ones.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#classifiertoomanyversions
  - alert: ClassifierTooManyModels
    expr: max by (cluster, env, namespace, job, service, model) (increase(classifier_predictions_total{model="__other__"}[1h]))
      > 0
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: There are more models than the catch-all * has room for
      description: The rest are judged together as __other__, where a bad one can hide among good ones.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#classifiertoomanymodels
  - alert: ClassifierUndeclaredLabels
    expr: |-
      max by (cluster, env, namespace, job, service, model, side) (increase(classifier_undeclared_total[1h])) >= 5
      unless max by (cluster, env, namespace, job, service, model, side) (increase(classifier_undeclared_total[1h]))
      < on (cluster, env, namespace, job, service, model) group_left ()
      0.001
      * max by (cluster, env, namespace, job, service, model) (sum without (version, class) (increase(classifier_predictions_total[1h])))
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} is getting a {{ $labels.side }} that is not a declared label'
      description: About {{ printf "%.0f" $value }} events of the last hour had one. The page shows the values.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#classifierundeclaredlabels
- name: recall-monitor-long-ranges
  interval: 4m
  rules:
  - record: class:classifier_outcomes:increase1d
    expr: |-
      sum without (version) (
        max by (cluster, env, namespace, job, service, model, class, version, outcome) (
          increase(classifier_outcomes_total[1d]) - increase(classifier_outcomes_retracted_total[1d])
          or increase(classifier_outcomes_total[1d])
        )
      )
  - record: class:classifier_predictions:increase1d
    expr: |-
      sum without (version) (
        max by (cluster, env, namespace, job, service, model, class, version) (increase(classifier_predictions_total[1d]))
      )
  - record: class:classifier_recall:ratio1d
    expr: |-
      sum without (outcome) (class:classifier_outcomes:increase1d{outcome="tp"})
      / (
        sum without (outcome) (class:classifier_outcomes:increase1d{outcome="tp"})
        + (
          sum without (outcome) (class:classifier_outcomes:increase1d{outcome="fn"}) * max by (cluster, env, namespace, job, service, model, class) (classifier_miss_weight{window="longest"})
          or sum without (outcome) (class:classifier_outcomes:increase1d{outcome="fn"})
        ) > 0
      )
      unless on (cluster, env, namespace, job, service, model, class) classifier_withheld_recall_lower{window="longest"}
  - record: class:classifier_outcomes:increase7d
    expr: |-
      sum without (version) (
        max by (cluster, env, namespace, job, service, model, class, version, outcome) (
          increase(classifier_outcomes_total[7d]) - increase(classifier_outcomes_retracted_total[7d])
          or increase(classifier_outcomes_total[7d])
        )
      )
  - record: class:classifier_predictions:increase7d
    expr: |-
      sum without (version) (
        max by (cluster, env, namespace, job, service, model, class, version) (increase(classifier_predictions_total[7d]))
      )
  - record: class:classifier_recall:ratio7d
    expr: |-
      sum without (outcome) (class:classifier_outcomes:increase7d{outcome="tp"})
      / (
        sum without (outcome) (class:classifier_outcomes:increase7d{outcome="tp"})
        + (
          sum without (outcome) (class:classifier_outcomes:increase7d{outcome="fn"}) * max by (cluster, env, namespace, job, service, model, class) (classifier_miss_weight{window="longest"})
          or sum without (outcome) (class:classifier_outcomes:increase7d{outcome="fn"})
        ) > 0
      )
      unless on (cluster, env, namespace, job, service, model, class) classifier_withheld_recall_lower{window="longest"}
  - alert: ClassifierCoverageFalling
    expr: |-
      (
        sum by (cluster, env, namespace, job, service, model) (class:classifier_outcomes:increase1d{outcome=~"tp|fp"})
        / (
          sum by (cluster, env, namespace, job, service, model) (class:classifier_predictions:increase1d)
          * sum by (cluster, env, namespace, job, service, model) (class:classifier_outcomes:increase7d{outcome=~"tp|fp"})
          / sum by (cluster, env, namespace, job, service, model) (class:classifier_predictions:increase7d)
          >= 50
        ) < 0.5
      )
      or on (cluster, env, namespace, job, service, model) (
        sum by (cluster, env, namespace, job, service, model, class) (class:classifier_outcomes:increase1d{outcome=~"tp|fp"})
        / (
          sum by (cluster, env, namespace, job, service, model, class) (class:classifier_predictions:increase1d)
          * sum by (cluster, env, namespace, job, service, model, class) (class:classifier_outcomes:increase7d{outcome=~"tp|fp"})
          / sum by (cluster, env, namespace, job, service, model, class) (class:classifier_predictions:increase7d)
          >= 50
        ) < 0.5
      )
    for: 1h
    keep_firing_for: 5m
    labels:
      severity: warning
    annotations:
      summary: Fewer predictions{{ with $labels.class }} of {{ . }}{{ end }} by {{ $labels.model }} get a truth
      description: The last day's coverage is {{ humanizePercentage $value }} of the week's. Recall may be biased.
      page_url: '{{ $series := printf `instance:recall_monitor:up{cluster=%q,env=%q,namespace=%q,job=%q,service=%q}`
        $labels.cluster $labels.env $labels.namespace $labels.job $labels.service }}{{ with printf "%s == scalar(max(%[1]s))"
        $series | query }}{{ with sortByLabel "instance" . | first }}{{ or .Labels.page_url (print "http://" .Labels.instance)
        }}/{{ with $labels.model }}?model={{ urlquery . }}{{ end }}{{ end }}{{ end }}'
      runbook_url: docs/runbook.md#classifiercoveragefalling
