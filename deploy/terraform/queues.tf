resource "aws_sqs_queue" "events" {
  name = local.name
  # Three days. A hook's message is held until its drain ends, and a hook can last two.
  message_retention_seconds = 259200
  # The provider's default is 256 KiB, which a full page of a Health event can reach.
  max_message_size = 1048576
  # EventBridge cannot write through the KMS key alias/aws/sqs.
  sqs_managed_sse_enabled = true
  tags                    = var.tags

  redrive_policy = jsonencode({
    deadLetterTargetArn = aws_sqs_queue.dead_letters.arn
    maxReceiveCount     = var.max_receive_count
  })
}

resource "aws_sqs_queue" "dead_letters" {
  name                      = "${local.name}-dead-letters"
  message_retention_seconds = 1209600
  max_message_size          = 1048576
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
}

locals {
  rule_arns = [for rule in aws_cloudwatch_event_rule.this : rule.arn]

  # The dead-letter queue takes what the rules cannot deliver, and what was received too often.
  senders = {
    events       = { sources = local.rule_arns, named = var.extra_senders }
    dead_letters = { sources = concat(local.rule_arns, [aws_sqs_queue.events.arn]), named = [] }
  }
}

resource "aws_sqs_queue_policy" "this" {
  for_each = { events = aws_sqs_queue.events, dead_letters = aws_sqs_queue.dead_letters }

  queue_url = each.value.url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = flatten([
      {
        Sid       = "TheseRulesSend"
        Effect    = "Allow"
        Principal = { Service = "events.amazonaws.com" }
        Action    = "sqs:SendMessage"
        Resource  = each.value.arn
        Condition = { ArnEquals = { "aws:SourceArn" = local.rule_arns } }
      },
      [for named in [local.senders[each.key].named] : {
        Sid       = "NamedSourcesSend"
        Effect    = "Allow"
        Principal = { Service = ["events.amazonaws.com", "sns.amazonaws.com"] }
        Action    = "sqs:SendMessage"
        Resource  = each.value.arn
        Condition = { ArnEquals = { "aws:SourceArn" = named } }
      } if length(named) > 0],
      # Within an account, a role's own policy would be enough to send. A negated test also
      # holds where its key is absent. A redrive is not exempt: it can come from any queue.
      {
        Sid       = "NobodyElseSends"
        Effect    = "Deny"
        Principal = "*"
        Action    = "sqs:SendMessage"
        Resource  = each.value.arn
        Condition = merge(
          { ArnNotEquals = { "aws:SourceArn" = local.senders[each.key].sources } },
          {
            for named in [local.senders[each.key].named] :
            "ArnNotLike" => { "aws:PrincipalArn" = named, "aws:SourceArn" = named } if length(named) > 0
          },
        )
      },
      {
        Sid       = "OnlyOverTls"
        Effect    = "Deny"
        Principal = "*"
        Action    = "sqs:*"
        Resource  = each.value.arn
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      },
    ])
  })
}
