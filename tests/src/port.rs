use std::fmt;
use std::net::{SocketAddr, UdpSocket};

use tokio::net::TcpSocket;

/// A loopback port that stays this test's while its server is down. It lies below the range that the
/// system hands out, and the UDP port of the same number marks it as taken for other tests.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        loop {
            let address = SocketAddr::from(([127, 0, 0, 1], rand::random_range(20_000..30_000_u16)));
            // It does not listen, or a child that another test is just starting would keep the server out.
            let probe = TcpSocket::new_v4().unwrap();
            probe.set_reuseaddr(true).unwrap();
            if let Ok(mark) = UdpSocket::bind(address)
                && probe.bind(address).is_ok()
            {
                return Self(mark);
            }
        }
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "127.0.0.1:{}", self.number())
    }
}
