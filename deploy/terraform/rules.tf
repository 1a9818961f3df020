locals {
  group_filters = {
    names  = values(var.groups)
    prefix = [{ prefix = var.group_prefix }]
    any    = [{ exists = true }]
  }

  rules = {
    warnings = {
      description = "Spot and capacity reservation warnings, and rebalance recommendations"
      pattern = {
        source = ["aws.ec2"]
        detail-type = [
          "EC2 Spot Instance Interruption Warning",
          "EC2 Capacity Reservation Instance Interruption Warning",
          "EC2 Instance Rebalance Recommendation",
        ]
      }
    }
    states = {
      description = "Instances that stop, terminate or start again"
      pattern = {
        source      = ["aws.ec2"]
        detail-type = ["EC2 Instance State-change Notification"]
        detail      = { state = ["running", "stopping", "stopped", "shutting-down", "terminated"] }
      }
    }
    health = {
      description = "Scheduled EC2 maintenance"
      pattern = {
        source      = ["aws.health"]
        detail-type = ["AWS Health Event"]
        detail = {
          service           = ["EC2"]
          eventTypeCategory = ["scheduledChange"]
          # Some regions also get copies of other regions' events.
          eventRegion = [local.region, { exists = false }]
        }
      }
    }
    hooks = {
      description = "Every terminate hook, and Lifeboat's launch hooks"
      pattern = {
        source      = ["aws.autoscaling"]
        detail-type = ["EC2 Instance-terminate Lifecycle Action", "EC2 Instance-launch Lifecycle Action"]
        detail = {
          AutoScalingGroupName = local.group_filters[local.by_name ? "names" : var.group_prefix != "" ? "prefix" : "any"]
          # Whoever owns a terminate hook, it means that the machine is going.
          "$or" = [
            { LifecycleTransition = ["autoscaling:EC2_INSTANCE_TERMINATING"] },
            { LifecycleHookName = concat(["lifeboat-launch"], var.extra_launch_hooks) },
          ]
        }
      }
    }
  }
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each = local.rules

  name          = "${local.name}-${each.key}"
  description   = each.value.description
  event_pattern = jsonencode(each.value.pattern)
  state         = "ENABLED"
  tags          = var.tags
}

resource "aws_cloudwatch_event_target" "queue" {
  for_each = local.rules

  rule      = aws_cloudwatch_event_rule.this[each.key].name
  target_id = "queue"
  arn       = aws_sqs_queue.events.arn

  dead_letter_config {
    arn = aws_sqs_queue.dead_letters.arn
  }

  depends_on = [aws_sqs_queue_policy.this]
}
