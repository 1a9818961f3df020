//! HTTPS in front of a receiver, with the certificate that an API server made for loopback.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::{Lab, Receiver, URL_SECRET};

/// One thread serves both directions of a connection, and listens to each for this long.
const TURN: Duration = Duration::from_millis(20);

/// Serves until the process ends.
pub struct Https {
    /// Where to post.
    pub url: String,
    /// A file of roots that vouch for it.
    pub roots: PathBuf,
}

impl Https {
    /// Starts one.
    pub fn before(receiver: &Receiver, lab: &Lab) -> Self {
        Self::before_address(receiver.address(), lab)
    }

    /// Starts one whose `url` is an endpoint of AWS.
    pub fn before_aws(aws: &crate::Aws, lab: &Lab) -> Self {
        let https = Self::before_address(aws.url().replace("http://", ""), lab);
        Self { url: https.url.replace(&format!("/hooks/{URL_SECRET}"), ""), ..https }
    }

    pub(crate) fn before_address(target: String, lab: &Lab) -> Self {
        let roots = lab.plane.certificate();
        let read = |extension| std::fs::read(roots.with_extension(extension)).expect("a PEM file");
        let certificate = CertificateDer::from_pem_slice(&read("crt")).expect("a certificate");
        let key = PrivateKeyDer::from_pem_slice(&read("key")).expect("a key");
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider);
        let config =
            config.with_safe_default_protocol_versions().expect("TLS").with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![certificate], key).expect("a key pair"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        let address = listener.local_addr().expect("an address");
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (config, target) = (config.clone(), target.clone());
                std::thread::spawn(move || relay(client, config, &target));
            }
        });
        Self { url: format!("https://{address}/hooks/{URL_SECRET}"), roots }
    }
}

fn relay(client: TcpStream, config: Arc<ServerConfig>, target: &str) -> anyhow::Result<()> {
    let mut server = TcpStream::connect(target)?;
    for socket in [&server, &client] {
        socket.set_read_timeout(Some(TURN))?;
        socket.set_nodelay(true)?;
    }
    let mut client = StreamOwned::new(ServerConnection::new(config)?, client);
    while pass(&mut client, &mut server)? && pass(&mut server, &mut client)? {}
    Ok(())
}

/// Passes on what has arrived, and says whether more may come.
fn pass(from: &mut impl Read, to: &mut impl Write) -> io::Result<bool> {
    let mut bytes = [0; 16 << 10];
    match from.read(&mut bytes) {
        Ok(length) => to.write_all(&bytes[..length]).map(|()| length > 0),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(true)
        }
        Err(error) => Err(error),
    }
}
