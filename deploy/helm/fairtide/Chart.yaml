apiVersion: v2
name: fairtide
description: An event-sourced batch scheduler for shared Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
