//! How many requests may be in flight. It is handed the time.
//!
//! Latency raises the number, since a deadline does not wait for a server that is far or slow.
//! Only a refusal for overload lowers it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::clock::Saturating;
use super::retry::Backoff;

/// The bound on requests of one sort, those that hang included.
pub const MOST_IN_FLIGHT: usize = 384;
/// With an answer this often, more requests would gain nothing.
const FAST: Duration = Duration::from_micros(2500);
/// No request counts as overdue sooner.
const LEAST_PATIENCE: Duration = Duration::from_millis(250);
/// A wait that the Lease can bear, even when doubled.
const BEARABLE: Duration = Duration::from_secs(2);
/// How long after a refusal the limit rises only one by one.
const CAUTION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    serial: u64,
    sent: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    /// Whatever the server decided.
    Served,
    /// With the pause that it asked for.
    Overloaded(Option<Duration>),
    /// Its time says nothing of the others'.
    Failed,
}

/// The answers to as many requests as the limit allows, all sent since it last changed.
#[derive(Debug, Default)]
struct Round {
    first: u64,
    answers: u32,
    waited: Duration,
    /// The limit kept some request waiting.
    was_full: bool,
}

#[derive(Debug)]
pub struct RequestLimit {
    usual: usize,
    cap: usize,
    limit: usize,
    sent: u64,
    /// When each request that counts against the limit was sent.
    awaited: BTreeMap<u64, Timestamp>,
    /// Those that take far longer than the others, and so may be stuck. Only the cap counts them.
    overdue: usize,
    /// The latest request that has been served, and when any last was.
    progress: (u64, Timestamp),
    expected: Option<Duration>,
    /// A running mean.
    latency: Option<Duration>,
    round: Round,
    /// The time between answers in the last full round, and in the one before the last rise.
    pace: Duration,
    pace_before_rise: Option<Duration>,
    /// When it was last lowered, and the last request that had been sent by then.
    lowered: Option<(Timestamp, u64)>,
    paused_until: Option<Timestamp>,
    backoff: Backoff,
}

impl RequestLimit {
    /// It begins at `usual`.
    pub fn new(usual: usize, cap: usize) -> Self {
        Self {
            usual: usual.min(cap),
            cap,
            limit: usual.min(cap),
            sent: 0,
            awaited: BTreeMap::new(),
            overdue: 0,
            progress: (0, Timestamp::MIN),
            expected: None,
            latency: None,
            round: Round::default(),
            pace: Duration::ZERO,
            pace_before_rise: None,
            lowered: None,
            paused_until: None,
            backoff: Backoff::default(),
        }
    }

    pub fn cap(&self) -> usize {
        self.cap
    }

    pub fn in_flight(&self) -> usize {
        self.awaited.len() + self.overdue
    }

    pub fn latency(&self) -> Option<Duration> {
        self.latency
    }

    pub fn expected(&self) -> Option<Duration> {
        self.expected
    }

    /// The time between answers that can be expected with the limit in full use.
    pub fn pace(&self) -> Option<Duration> {
        Some(self.latency?.div_f64(self.limit.max(self.usual) as f64).max(self.pace))
    }

    /// Whether its pace has been seen with the limit in full use.
    pub fn is_measured(&self) -> bool {
        !self.pace.is_zero()
    }

    /// Until the first answer, goes by the latency of some other request to the same server.
    pub fn expect(&mut self, latency: Duration) {
        if self.latency.or(self.expected).is_none() && self.lowered.is_none() {
            let enough = latency.div_duration_f64(FAST) as usize;
            self.limit = enough.min(MOST_IN_FLIGHT / 3).clamp(self.limit, self.cap);
            self.expected = Some(latency);
        }
    }

    /// Ask only for a request that is waiting.
    pub fn has_room(&mut self, now: Timestamp) -> bool {
        while self.next_overdue().is_some_and(|time| now >= time) {
            self.awaited.pop_first();
            self.overdue += 1;
        }
        self.paused_until.take_if(|time| now >= *time);
        let is_full = self.awaited.len() >= self.limit || self.in_flight() >= self.cap;
        self.round.was_full |= is_full;
        !is_full && self.paused_until.is_none()
    }

    /// When time alone may make room, after [`Self::has_room`] has found none.
    pub fn next_room(&self) -> Option<Timestamp> {
        self.paused_until.or(self.next_overdue().filter(|_| self.in_flight() < self.cap))
    }

    /// One that only waits its turn in a queue that moves is not.
    fn next_overdue(&self) -> Option<Timestamp> {
        let ((&serial, &sent), (latest, time)) = (self.awaited.first_key_value()?, self.progress);
        let latency = self.latency.or(self.expected).unwrap_or_default();
        let since = if serial < latest { sent } else { sent.max(time) };
        Some(since.plus(latency.saturating_mul(3).max(LEAST_PATIENCE)))
    }

    pub fn send(&mut self, now: Timestamp) -> Ticket {
        self.sent += 1;
        self.awaited.insert(self.sent, now);
        Ticket { serial: self.sent, sent: now }
    }

    pub fn answered(&mut self, ticket: Ticket, answer: Answer, now: Timestamp) {
        let was_overdue = self.awaited.remove(&ticket.serial).is_none();
        self.overdue -= usize::from(was_overdue);
        match answer {
            Answer::Served => self.served(ticket, was_overdue, now),
            Answer::Overloaded(asked) => {
                // One excess brings many refusals, and must count once.
                if self.lowered.is_none_or(|(_, last)| ticket.serial > last) {
                    self.lowered = Some((now, self.sent));
                    self.begin_round(self.limit.min(self.in_flight() + 1) / 2);
                }
                if self.awaited.is_empty() {
                    self.paused_until = Some(now.plus(self.backoff.fail(asked)));
                }
            }
            Answer::Failed => {}
        }
    }

    fn served(&mut self, ticket: Ticket, was_overdue: bool, now: Timestamp) {
        let waited = ticket.sent.left_until(now);
        self.latency = Some(self.latency.map_or(waited, |mean| mean / 8 * 7 + waited / 8));
        self.progress = (self.progress.0.max(ticket.serial), now);
        self.backoff.reset();
        let is_cautious = self.lowered.is_some_and(|(time, _)| now < time.plus(CAUTION));
        if was_overdue && !is_cautious {
            // It was only slow, and the server bore the request that took its place.
            self.limit = (self.limit + 1).min(self.cap);
        }
        if ticket.serial < self.round.first {
            return;
        }
        self.round.answers += 1;
        self.round.waited += waited;
        if self.round.answers as usize >= self.limit {
            let limit = if self.round.was_full { self.raised(is_cautious) } else { self.limit };
            self.begin_round(limit);
        }
    }

    /// A server that queues them answers no faster for more, and the Lease would wait in that queue.
    fn raised(&mut self, is_cautious: bool) -> usize {
        let latency = self.round.waited / self.round.answers;
        self.pace = latency.div_f64(self.limit as f64);
        let change = self.pace_before_rise.map(|before| self.pace.div_duration_f64(before));
        let has_helped = change.is_none_or(|it| it < 0.75);
        let has_worsened = change.is_some_and(|it| it > 1.5) && latency < BEARABLE;
        let may_gain = self.pace > FAST && (has_helped || has_worsened);
        if is_cautious {
            self.limit + 1
        } else if may_gain || self.limit < self.usual {
            self.pace_before_rise = Some(self.pace);
            self.limit * 2
        } else {
            self.limit
        }
    }

    fn begin_round(&mut self, limit: usize) {
        self.limit = limit.clamp(1, self.cap);
        self.round = Round { first: self.sent + 1, ..Round::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::at;

    #[derive(Debug, Default)]
    struct Run {
        seconds: f64,
        refusals: usize,
        most_in_flight: usize,
        longest_wait: f64,
    }

    /// `server` is given the time and the ends of the requests that it has, and says when it would
    /// end one more, unless it refuses.
    fn run(requests: usize, cap: usize, mut server: impl FnMut(f64, &[f64]) -> Option<f64>) -> Run {
        let (mut limit, mut run, mut left) = (RequestLimit::new(16, cap), Run::default(), requests);
        let mut open: Vec<(f64, Ticket, Answer)> = Vec::new();
        let time = |seconds: f64| at(0).plus(Duration::from_secs_f64(seconds));
        while left > 0 || !open.is_empty() {
            let now = run.seconds;
            for (_, ticket, answer) in open.extract_if(.., |(end, ..)| *end <= now) {
                limit.answered(ticket, answer, time(now));
                left += usize::from(answer != Answer::Served);
            }
            while left > 0 && limit.has_room(time(now)) {
                let served = open.iter().filter(|it| it.2 == Answer::Served);
                let end = server(now, &served.map(|it| it.0).collect::<Vec<_>>());
                let refusal = Answer::Overloaded(Some(Duration::from_secs(1)));
                let answer = end.map_or(refusal, |_| Answer::Served);
                open.push((end.unwrap_or(now + 0.005), limit.send(time(now)), answer));
                run.refusals += usize::from(end.is_none());
                run.longest_wait = run.longest_wait.max(end.unwrap_or(now) - now);
                left -= 1;
            }
            run.most_in_flight = run.most_in_flight.max(open.len());
            run.seconds += 0.005;
        }
        run
    }

    #[test]
    fn latency_raises_the_number_in_flight_up_to_the_cap() {
        let near = run(1000, MOST_IN_FLIGHT, |now, _| Some(now + 0.01));
        assert_eq!(near.most_in_flight, 16);
        let far = run(10_000, MOST_IN_FLIGHT, |now, _| Some(now + 0.3));
        assert!(far.seconds < 30.0, "{far:?}");
        let webhook = run(100, MOST_IN_FLIGHT, |now, _| Some(now + 10.0));
        assert!(webhook.seconds < 12.0, "{webhook:?}");
        let worsening = run(10_000, MOST_IN_FLIGHT, |now, _| Some(now + 0.02 + now / 50.0));
        assert!(worsening.seconds < 45.0, "{worsening:?}");
        assert_eq!(run(100, 20, |now, _| Some(now + 10.0)).most_in_flight, 20);
    }

    #[test]
    fn refusals_lower_it_to_what_the_server_takes_and_only_while_they_last() {
        let three_seats = |now: f64, open: &[f64]| (open.len() < 3).then_some(now + 0.105);
        let throttled = run(400, MOST_IN_FLIGHT, three_seats);
        assert!(throttled.seconds < 25.0 && throttled.refusals < 200, "{throttled:?}");
        let spell = run(5000, MOST_IN_FLIGHT, |now, _| (now > 10.0).then_some(now + 0.3));
        assert!(spell.seconds < 45.0 && spell.refusals < 60, "{spell:?}");
    }

    #[test]
    fn a_server_that_queues_is_not_buried() {
        let one_by_one = |now, open: &[f64]| Some(open.iter().copied().fold(now, f64::max) + 0.035);
        let queued = run(2000, MOST_IN_FLIGHT, one_by_one);
        assert!(queued.longest_wait < 5.0, "{queued:?}");
    }
}
