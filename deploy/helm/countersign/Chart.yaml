apiVersion: v2
name: countersign
description: An approval broker for fleets of AI agents and scheduled jobs
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
