apiVersion: v2
name: lifeboat
description: Stands in for a chart of Lifeboat that wrote its defaults and its secrets into the pod
version: 0.0.1
