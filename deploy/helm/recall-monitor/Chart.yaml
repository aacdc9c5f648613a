apiVersion: v2
name: recall-monitor
description: Live per-class recall for production classifiers, with an alert when a rare class collapses.
type: application
version: 0.2.0
appVersion: 0.2.0
