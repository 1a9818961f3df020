//! A faulty network in front of the API server. It carries bytes, so TLS passes through it.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{broadcast, mpsc};
use tokio::time::{Instant, sleep_until};

use crate::control_plane::{client_from, kubeconfig};
use crate::net::free_port;
use crate::served::Served;
use crate::{Account, ApiProxy, Launcher, scratch_dir};

const CHUNK: usize = 16 << 10;
/// Far more than is ever on its way, so that latency does not limit throughput.
const CHUNKS_IN_FLIGHT: usize = 4096;

/// It is sound until it is told otherwise.
pub struct Wire {
    kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _served: Served,
}

struct Shared {
    target: u16,
    quality: Mutex<Quality>,
    /// For each direction, when the throttle will have let through all that it was given.
    busy_until: [Mutex<Instant>; 2],
    cuts: broadcast::Sender<Cut>,
}

#[derive(Clone, Copy, Default)]
struct Quality {
    round_trip: Duration,
    bytes_per_second: Option<u32>,
}

#[derive(Clone, Copy)]
enum Cut {
    Silence,
    Reset,
}

impl Wire {
    /// Leads to the API server. Its clients read the account's token from a file, as a pod does.
    pub fn start(account: &Account) -> Self {
        Self::to(account.api_port, |port| {
            let (server, roots) = (format!("https://127.0.0.1:{port}"), account.dir.join("ca.crt"));
            let user = json!({"tokenFile": account.dir.join("token")});
            kubeconfig(json!({"server": server, "certificate-authority": roots}), user)
        })
    }

    /// Leads to a proxy, in plain text.
    pub fn before(proxy: &ApiProxy) -> Self {
        Self::to(proxy.port, ApiProxy::kubeconfig_for)
    }

    fn to(target: u16, config: impl FnOnce(u16) -> String) -> Self {
        let (port, kubeconfig) = (free_port(), scratch_dir("wire").join("kubeconfig"));
        std::fs::write(&kubeconfig, config(port)).expect("a kubeconfig file");
        let shared = Arc::new(Shared {
            target,
            quality: Mutex::default(),
            busy_until: [(); 2].map(|()| Mutex::new(Instant::now())),
            cuts: broadcast::Sender::new(1),
        });
        let wire = shared.clone();
        let served = Served::with(port, move |listener| async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(wire.clone().connect(client, wire.cuts.subscribe()));
            }
        });
        Self { kubeconfig, shared, _served: served }
    }

    /// A client that goes over it.
    pub async fn client(&self) -> kube::Client {
        client_from(&self.kubeconfig).await.expect("a client for the wire")
    }

    /// Adds this to every round trip, half each way. Opening a connection takes one too.
    pub fn delay(&self, round_trip: Duration) {
        self.shared.quality.lock().unwrap().round_trip = round_trip;
    }

    /// Limits each direction, over all connections together.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.shared.quality.lock().unwrap().bytes_per_second = Some(bytes_per_second);
    }

    /// Ends the delay and the throttle.
    pub fn mend(&self) {
        *self.shared.quality.lock().unwrap() = Quality::default();
    }

    /// The open connections swallow what they are sent, and never speak again. New ones work.
    pub fn silence(&self) {
        let _ = self.shared.cuts.send(Cut::Silence);
    }

    /// Resets the open connections. What was on its way is lost.
    pub fn reset(&self) {
        let _ = self.shared.cuts.send(Cut::Reset);
    }
}

impl Launcher {
    /// Has it reach the API server over this wire.
    pub fn over(self, wire: &Wire) -> Self {
        self.env("KUBECONFIG", &wire.kubeconfig)
    }
}

impl Shared {
    async fn connect(self: Arc<Self>, mut client: TcpStream, mut cuts: broadcast::Receiver<Cut>) {
        let cut = tokio::select! {
            biased;
            cut = cuts.recv() => cut.unwrap_or(Cut::Reset),
            ended = self.relay(&mut client) => match ended {
                Ok(()) => return,
                Err(_) => Cut::Reset,
            },
        };
        match cut {
            Cut::Silence => drop(tokio::io::copy(&mut client, &mut tokio::io::sink()).await),
            Cut::Reset => drop(client.set_zero_linger()),
        }
    }

    async fn relay(&self, client: &mut TcpStream) -> io::Result<()> {
        reach(Instant::now() + self.quality().round_trip).await;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let [up, down] = &self.busy_until;
        let requests = self.carry(from_client, to_server, up);
        tokio::try_join!(requests, self.carry(from_server, to_client, down)).map(drop)
    }

    /// A delay line: reading goes on while earlier chunks wait for their time.
    async fn carry(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        busy_until: &Mutex<Instant>,
    ) -> io::Result<()> {
        let (line, mut arrivals) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let send = async move {
            let mut buffer = vec![0; CHUNK];
            while let length @ 1.. = from.read(&mut buffer).await? {
                let Quality { round_trip, bytes_per_second } = self.quality();
                if let Some(rate) = bytes_per_second {
                    reach(book(busy_until, Duration::from_secs(length as u64) / rate)).await;
                }
                let due = Instant::now() + round_trip / 2;
                let _ = line.send((due, buffer[..length].to_vec())).await;
            }
            Ok(())
        };
        let deliver = async {
            while let Some((due, chunk)) = arrivals.recv().await {
                reach(due).await;
                to.write_all(&chunk).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(send, deliver).map(drop)
    }

    fn quality(&self) -> Quality {
        *self.quality.lock().unwrap()
    }
}

/// Takes the next free stretch of a throttled direction, and says when it ends.
fn book(busy_until: &Mutex<Instant>, stretch: Duration) -> Instant {
    let mut end = busy_until.lock().unwrap();
    *end = end.max(Instant::now()) + stretch;
    *end
}

/// A timer rounds up to a millisecond, which a sound wire should not add.
async fn reach(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
