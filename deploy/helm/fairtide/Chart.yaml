apiVersion: v2
name: fairtide
description: An event-sourced batch scheduler for shared Kubernetes clusters
type: application
version: 0.2.0
appVersion: 0.2.0
