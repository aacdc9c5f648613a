# Whether truths arrive, and make sense. A sample is a minute.
# For `promtool test rules`. A check without `exp_alerts` expects none.
rule_files: [../../../deploy/prometheus/rules.yml]
group_eval_order: [recall-monitor, recall-monitor-labels, recall-monitor-long-ranges]

tests:
  - name: an hour without truths fires, where they used to flow
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x200}
      - {series: 'classifier_definition_info{job="recall-monitor",instance="a",model="docs"}', values: 1x200}
      - {series: 'classifier_last_labelled_timestamp_seconds{job="recall-monitor",instance="a",model="docs"}', values: 0+60x30 1800x99 7860+60x60}
    alert_rule_test:
      - {eval_time: 30m, alertname: ClassifierNoLabels}
      - {eval_time: 90m, alertname: ClassifierNoLabels}
      - eval_time: 125m
        alertname: ClassifierNoLabels
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: docs}
            exp_annotations:
              summary: No truth is arriving for docs
              description: None has come for 1h 31m 0s, so a drop in recall cannot be seen.
              page_url: http://a/?model=docs
              runbook_url: docs/runbook.md#classifiernolabels
      - {eval_time: 140m, alertname: ClassifierNoLabels}

  - name: a model that never had a truth fires
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x200}
      - {series: 'classifier_definition_info{job="recall-monitor",instance="a",model="docs"}', values: 1x200}
    alert_rule_test:
      - {eval_time: 59m, alertname: ClassifierNoLabels}
      - eval_time: 70m
        alertname: ClassifierNoLabels
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: docs}
            exp_annotations:
              summary: No truth is arriving for docs
              description: None has come for 1h 10m 0s, so a drop in recall cannot be seen.
              page_url: http://a/?model=docs
              runbook_url: docs/runbook.md#classifiernolabels

  - name: truths that come in batches are quiet after the first pause, until two are missed
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x1200}
      - {series: 'classifier_definition_info{job="recall-monitor",instance="a",model="docs"}', values: 1x1200}
      - {series: 'classifier_last_labelled_timestamp_seconds{job="recall-monitor",instance="a",model="docs"}', values: 0x239 1x239 2x719}
    alert_rule_test:
      - {eval_time: 470m, alertname: ClassifierNoLabels}
      - {eval_time: 900m, alertname: ClassifierNoLabels}
      - eval_time: 1000m
        alertname: ClassifierNoLabels
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: docs}
            exp_annotations:
              summary: No truth is arriving for docs
              description: None has come for 8h 36m 0s, so a drop in recall cannot be seen.
              page_url: http://a/?model=docs
              runbook_url: docs/runbook.md#classifiernolabels

  - name: a class unseen for days fires, unless it is that rare or is opted out
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x200}
      - {series: 'classifier_last_labelled_timestamp_seconds{job="recall-monitor",instance="a",model="docs"}', values: 0x9 172800x190}
      - {series: 'classifier_last_example_timestamp_seconds{job="recall-monitor",instance="a",model="docs",class="common"}', values: 0x99 172800x99}
      - {series: 'classifier_example_gap_seconds{job="recall-monitor",instance="a",model="docs",class="common"}', values: 10x200}
      - {series: 'classifier_watched{job="recall-monitor",instance="a",model="docs",class="common"}', values: 1x200}
      - {series: 'classifier_last_example_timestamp_seconds{job="recall-monitor",instance="a",model="docs",class="rare"}', values: 0x200}
      - {series: 'classifier_example_gap_seconds{job="recall-monitor",instance="a",model="docs",class="rare"}', values: 20000x200}
      - {series: 'classifier_watched{job="recall-monitor",instance="a",model="docs",class="rare"}', values: 1x200}
      - {series: 'classifier_last_example_timestamp_seconds{job="recall-monitor",instance="a",model="docs",class="ignored"}', values: 0x200}
      - {series: 'classifier_example_gap_seconds{job="recall-monitor",instance="a",model="docs",class="ignored"}', values: 10x200}
      - {series: 'classifier_watched{job="recall-monitor",instance="a",model="docs",class="ignored"}', values: 0x200}
    alert_rule_test:
      - {eval_time: 69m, alertname: ClassUnseen}
      - eval_time: 71m
        alertname: ClassUnseen
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: docs, class: common}
            exp_annotations:
              summary: common (docs) has had no examples for far longer than usual
              description: Truths have come for 2d 0h 0m 0s without one, so its recall is unknown.
              page_url: http://a/?model=docs
              runbook_url: docs/runbook.md#classunseen
      - {eval_time: 110m, alertname: ClassUnseen}

  - name: a night without a class is quiet
    interval: 1m
    input_series:
      - {series: 'classifier_last_labelled_timestamp_seconds{job="recall-monitor",instance="a",model="docs"}', values: 43200x200}
      - {series: 'classifier_last_example_timestamp_seconds{job="recall-monitor",instance="a",model="docs",class="common"}', values: 0x200}
      - {series: 'classifier_example_gap_seconds{job="recall-monitor",instance="a",model="docs",class="common"}', values: 10x200}
      - {series: 'classifier_watched{job="recall-monitor",instance="a",model="docs",class="common"}', values: 1x200}
    alert_rule_test:
      - {eval_time: 120m, alertname: ClassUnseen}

  - name: undeclared labels fire, unless they are a speck in the traffic
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x200}
      - {series: 'classifier_predictions_total{job="recall-monitor",instance="a",model="docs",version="v1",class="A"}', values: 0+2000x200}
      - {series: 'classifier_undeclared_total{job="recall-monitor",instance="a",model="docs",side="prediction"}', values: 0+1x200}
      - {series: 'classifier_undeclared_total{job="recall-monitor",instance="a",model="docs",side="truth"}', values: 0x69 0+30x10 300x119}
    alert_rule_test:
      - {eval_time: 69m, alertname: ClassifierUndeclaredLabels}
      - eval_time: 90m
        alertname: ClassifierUndeclaredLabels
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: docs, side: truth}
            exp_annotations:
              summary: docs is getting a truth that is not a declared label
              description: About 300 events of the last hour had one. The page shows the values.
              page_url: http://a/?model=docs
              runbook_url: docs/runbook.md#classifierundeclaredlabels
      - {eval_time: 150m, alertname: ClassifierUndeclaredLabels}

  - name: versions past the cap fire, and segment values past theirs do not
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x200}
      - {series: 'classifier_overflow_events_total{job="recall-monitor",instance="a",model="docs",field="region"}', values: 0+9x200}
      - {series: 'classifier_overflow_events_total{job="recall-monitor",instance="a",model="docs",field="version"}', values: 0x9 40x190}
    alert_rule_test:
      - {eval_time: 9m, alertname: ClassifierTooManyVersions}
      - eval_time: 11m
        alertname: ClassifierTooManyVersions
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: docs}
            exp_annotations:
              summary: docs has more versions in service than max_versions
              description: Those past it are judged together as __other__, where a bad one can hide among good ones.
              page_url: http://a/?model=docs
              runbook_url: docs/runbook.md#classifiertoomanyversions
      - {eval_time: 80m, alertname: ClassifierTooManyVersions}

  - name: pooled models fire while they predict
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x200}
      - {series: 'classifier_predictions_total{job="recall-monitor",instance="a",model="docs",version="__other__",class="A"}', values: 0+9x200}
      - {series: 'classifier_predictions_total{job="recall-monitor",instance="a",model="__other__",version="v1",class="A"}', values: _x9 40 50x190}
    alert_rule_test:
      - {eval_time: 8m, alertname: ClassifierTooManyModels}
      - eval_time: 11m
        alertname: ClassifierTooManyModels
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: __other__}
            exp_annotations:
              summary: There are more models than the catch-all * has room for
              description: The rest are judged together as __other__, where a bad one can hide among good ones.
              page_url: http://a/?model=__other__
              runbook_url: docs/runbook.md#classifiertoomanymodels
      - {eval_time: 80m, alertname: ClassifierTooManyModels}

  - name: a recall that uneven coverage hides is given as a range, and one that is only early is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="recall-monitor",instance="a"}', values: 1x200}
      - {series: 'classifier_withheld_recall_lower{job="recall-monitor",instance="a",model="docs",class="C",window="longest",reason="uneven"}', values: _x5 0.05x24 stale}
      - {series: 'classifier_withheld_recall_upper{job="recall-monitor",instance="a",model="docs",class="C",window="longest",reason="uneven"}', values: _x5 0.99x24 stale}
      - {series: 'classifier_withheld_recall_lower{job="recall-monitor",instance="a",model="docs",class="B",window="longest",reason="early"}', values: 0x200}
    alert_rule_test:
      - {eval_time: 19m, alertname: ClassifierUnevenCoverage}
      - eval_time: 21m
        alertname: ClassifierUnevenCoverage
        exp_alerts:
          - exp_labels: {job: recall-monitor, severity: warning, model: docs, class: C}
            exp_annotations:
              summary: Recall of C (docs) cannot be known
              description: Some predicted classes get far fewer labels than others. It is at least 0.05 and at most 0.99. Set default_truth or sampled, if either holds.
              page_url: http://a/?model=docs
              runbook_url: docs/runbook.md#classifierunevencoverage
      - {eval_time: 40m, alertname: ClassifierUnevenCoverage}
