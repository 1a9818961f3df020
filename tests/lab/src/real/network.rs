//! The bridge that joins the machines to the control plane and the stand-ins.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;

use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;

pub(super) const BRIDGE: Ipv4Addr = address(254);
pub(super) const ALL_PODS: &str = "10.244.0.0/16";
const MOST_MACHINES: u8 = 4;

pub(super) const fn address(machine: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, machine)
}

pub(super) fn pod_range(machine: u8) -> String {
    format!("10.244.{machine}.0/24")
}

/// Makes the bridge, in a network that has nothing else.
pub(super) fn create() {
    assert_eq!(ip("link show up"), "", "refusing to change a network that is in use");
    ip("link set lo up");
    // A bridge would take the lowest address of its ports, and change it when that one goes.
    ip("link add bridge0 address 02:00:00:00:00:01 up type bridge");
    ip(&format!("address add {BRIDGE}/24 dev bridge0"));
}

/// Makes a machine's network namespace, and returns its path.
pub(super) fn plug_in(machine: u8) -> String {
    assert!(machine <= MOST_MACHINES, "there are routes for only {MOST_MACHINES} machines");
    let name = format!("machine{machine}");
    ip(&format!("netns add {name}"));
    ip(&format!("link add {name} up master bridge0 type veth peer name eth0 netns {name}"));
    let inside = |command: &str| ip(&format!("-netns {name} {command}"));
    inside("link set lo up");
    inside("link set eth0 up");
    inside(&format!("address add {}/24 dev eth0", address(machine)));
    inside(&format!("route add default via {BRIDGE}"));
    for other in (1..=MOST_MACHINES).filter(|&other| other != machine) {
        inside(&format!("route add {} via {}", pod_range(other), address(other)));
    }
    ip(&format!("route add {} via {}", pod_range(machine), address(machine)));
    format!("/run/netns/{name}")
}

pub(super) fn unplug(machine: u8) {
    ip(&format!("link set machine{machine} down"));
}

/// Listens on the bridge at the port of the loopback `url`, and passes each machine's connections,
/// and its pods', to the loopback URL that is given for it.
pub(super) fn relay(url: &str, targets: impl Iterator<Item = (u8, String)>) {
    let socket = |url: &str| -> SocketAddr {
        url.trim_start_matches("http://").parse().expect("an address and a port")
    };
    let targets: Vec<_> = targets.map(|(machine, url)| (machine, socket(&url))).collect();
    let listener = TcpListener::bind((BRIDGE, socket(url).port())).expect("a port on the bridge");
    listener.set_nonblocking(true).expect("a socket option");
    let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
    tokio::spawn(async move {
        while let Ok((mut caller, from)) = listener.accept().await {
            let target = targets.iter().find(|(machine, _)| is_on(*machine, from.ip()));
            let &(_, target) = target.expect("a caller on one of the machines");
            tokio::spawn(async move {
                copy_bidirectional(&mut caller, &mut TcpStream::connect(target).await?).await
            });
        }
    });
}

fn is_on(machine: u8, caller: IpAddr) -> bool {
    let is_pod = |pod: Ipv4Addr| pod.octets()[..3] == [10, 244, machine];
    matches!(caller, IpAddr::V4(caller) if caller == address(machine) || is_pod(caller))
}

fn ip(arguments: &str) -> String {
    let output = Command::new("ip").args(arguments.split(' ')).output().expect("ip should start");
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
