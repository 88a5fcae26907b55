//! The control connection between a server's guest and its client's.
//!
//! Every message is the service's port in two bytes. The server sends it to say "start", the
//! client sends it back to say "done", and the server repeats it once it has found its own side
//! sound. Either side fails by closing the connection.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::SERVER_VARIABLE;
use crate::builtin::supervise::{Events, check_stop};
use crate::builtin::{Doing, readable_within};

const PORT: u16 = 7357;
/// How long either side waits for the other to appear. Shorter than any job's deadline.
const PATIENCE: Duration = Duration::from_secs(50);
const RETRY: Duration = Duration::from_millis(50);

pub fn server_address() -> io::Result<Ipv4Addr> {
    private(&std::env::var(SERVER_VARIABLE).unwrap_or_default())
}

/// Load must not leave our own guests, and these servers ask for no password.
fn private(text: &str) -> io::Result<Ipv4Addr> {
    // 198.18.0.0/15, which RFC 2544 sets aside and our bridge uses.
    let is_for_benchmarks = |address: &Ipv4Addr| matches!(address.octets(), [198, 18 | 19, ..]);
    let address = text.trim().parse::<Ipv4Addr>().ok();
    address.filter(|address| address.is_private() || address.is_loopback() || is_for_benchmarks(address)).ok_or_else(|| {
        io::Error::other(format!("{SERVER_VARIABLE} must hold the server's private or loopback IPv4 address, not {text:?}"))
    })
}

pub const LOST: &str = "the other guest's side of this workload failed; its output says why";

pub fn lost() -> io::Error {
    io::Error::other(LOST)
}

pub struct Link(TcpStream);

impl Link {
    pub fn accept(host: Ipv4Addr) -> io::Result<Self> {
        let listener =
            TcpListener::bind((host, PORT)).doing(format_args!("listen on {host}:{PORT}"))?;
        if !readable_within(&listener, PATIENCE)? {
            return Err(io::Error::other(format!(
                "no client reached {host}:{PORT} in {PATIENCE:?}; is the network between the guests up?"
            )));
        }
        Ok(Self(listener.accept()?.0))
    }

    pub fn connect(host: Ipv4Addr) -> io::Result<Self> {
        let start = Instant::now();
        loop {
            let left = PATIENCE.saturating_sub(start.elapsed()).max(RETRY);
            match TcpStream::connect_timeout(&(host, PORT).into(), left) {
                Err(_) if start.elapsed() < PATIENCE => sleep(RETRY),
                result => {
                    return result
                        .map(Self)
                        .doing(format_args!("reach the server at {host}:{PORT}"));
                }
            }
        }
    }

    pub fn send(&mut self, port: u16) -> io::Result<()> {
        self.0.write_all(&port.to_be_bytes()).map_err(|_| lost())
    }

    /// `check` runs whenever a child ends, and ends the wait by failing.
    pub fn receive(&mut self, mut check: impl FnMut() -> io::Result<()>) -> io::Result<u16> {
        let events = Events::new()?;
        loop {
            check_stop()?;
            check()?;
            if events.sleep(Some(self.as_fd()), None)? {
                let mut port = [0; 2];
                self.0.read_exact(&mut port).map_err(|_| lost())?;
                return Ok(u16::from_be_bytes(port));
            }
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::private;

    #[test]
    fn only_private_and_loopback_addresses_are_taken() {
        for good in ["10.0.0.2", " 192.168.7.1\n", "127.0.0.9", "198.18.0.1"] {
            assert!(private(good).is_ok(), "{good}");
        }
        for bad in ["", "0.0.0.0", "192.0.2.1", "server.invalid", "10.0.0.2:80"] {
            assert!(private(bad).is_err(), "{bad}");
        }
    }
}
