//! A TCP proxy that makes the faults of a network.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::cluster::NODE;
use crate::eventually;

pub struct Proxy {
    host: &'static str,
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    /// The client's end of each connection, and the server's.
    sockets: Vec<[TcpStream; 2]>,
    connections: usize,
    /// Bytes to the server, and from it.
    traffic: [usize; 2],
    requests: usize,
    delay: Duration,
    /// The connections up to this number pass nothing on.
    stalled_up_to: usize,
    refusing: bool,
    closed: bool,
    trap: Option<Trap>,
}

/// A fault that happens once.
struct Trap {
    trigger: Trigger,
    fault: Fault,
}

enum Trigger {
    /// A request holds these bytes, after so many others that did.
    Request(Vec<u8>, usize),
    /// The traffic both ways reaches this total.
    Traffic(usize),
}

#[derive(Clone, Copy)]
enum Fault {
    Cut,
    Stall,
    DropReply,
    StallReply,
}

impl Proxy {
    /// It listens on loopback, or beside a server that is there for the test cluster's pods.
    pub fn to(server: &str) -> Proxy {
        let host = if server.starts_with(&format!("{NODE}:")) {
            NODE
        } else {
            "127.0.0.1"
        };
        Proxy::on(host, server)
    }

    pub fn on(host: &'static str, server: &str) -> Proxy {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let proxy = Proxy {
            host,
            port: listener.local_addr().unwrap().port(),
            shared: Arc::default(),
        };
        let shared = proxy.shared.clone();
        let server = server.to_owned();
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.state().closed)
            {
                _ = shared.accept(client, &server);
            }
        });
        proxy
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// How many clients have connected so far.
    pub fn connections(&self) -> usize {
        self.shared.state().connections
    }

    /// How many pieces clients have sent so far, which for small requests is one each.
    pub fn requests(&self) -> usize {
        self.shared.state().requests
    }

    pub fn bytes_to_server(&self) -> usize {
        self.shared.state().traffic[0]
    }

    pub fn bytes_from_server(&self) -> usize {
        self.shared.state().traffic[1]
    }

    /// Closes the present connections.
    pub fn cut(&self) {
        self.shared.state().cut();
    }

    /// Closes new connections at once, until [`Proxy::resume`].
    pub fn refuse(&self) {
        self.shared.state().refusing = true;
    }

    /// Passes nothing on and closes nothing, until [`Proxy::resume`].
    pub fn stall(&self) {
        self.shared.state().stalled_up_to = usize::MAX;
    }

    /// Stalls the present connections and closes their clients' ends, of which the server learns
    /// nothing until [`Proxy::resume`]. New connections work.
    pub fn leave_half_open(&self) {
        let mut state = self.shared.state();
        state.stalled_up_to = state.connections;
        for [client, _] in state.sockets.iter() {
            _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn resume(&self) {
        let mut state = self.shared.state();
        state.stalled_up_to = 0;
        state.refusing = false;
        self.shared.resumed.notify_all();
    }

    /// Adds latency in each direction.
    pub fn delay(&self, delay: Duration) {
        self.shared.state().delay = delay;
    }

    /// Cuts once this many more bytes have passed.
    pub fn cut_after(&self, bytes: usize) {
        self.set_trap(
            Trigger::Traffic(self.bytes_to_server() + self.bytes_from_server() + bytes),
            Fault::Cut,
        );
    }

    /// Stalls once this many more bytes have passed.
    pub fn stall_after(&self, bytes: usize) {
        self.set_trap(
            Trigger::Traffic(self.bytes_to_server() + self.bytes_from_server() + bytes),
            Fault::Stall,
        );
    }

    /// Stalls before the `nth` request, from 1, that holds `text` reaches the server.
    pub fn stall_at(&self, text: impl AsRef<[u8]>, nth: usize) {
        self.set_trap(
            Trigger::Request(text.as_ref().into(), nth - 1),
            Fault::Stall,
        );
    }

    /// Passes on the `nth` request that holds `text`, and closes that connection in place of the
    /// reply.
    pub fn drop_reply_to(&self, text: impl AsRef<[u8]>, nth: usize) {
        self.set_trap(
            Trigger::Request(text.as_ref().into(), nth - 1),
            Fault::DropReply,
        );
    }

    /// Passes on the `nth` request that holds `text`, and stalls before its reply.
    pub fn stall_reply_to(&self, text: impl AsRef<[u8]>, nth: usize) {
        self.set_trap(
            Trigger::Request(text.as_ref().into(), nth - 1),
            Fault::StallReply,
        );
    }

    fn set_trap(&self, trigger: Trigger, fault: Fault) {
        self.shared.state().trap = Some(Trap { trigger, fault });
    }

    /// Whether the last fault that was set for later has happened.
    pub fn sprung(&self) -> bool {
        self.shared.state().trap.is_none()
    }

    #[track_caller]
    pub fn wait_until_sprung(&self) {
        eventually("the proxy's fault happens", || self.sprung());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.cut();
        self.resume();
        // Wakes the listener.
        _ = TcpStream::connect(self.address());
    }
}

impl State {
    fn cut(&mut self) {
        for socket in self.sockets.drain(..).flatten() {
            _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn observe(&mut self, chunk: &[u8], is_reply: bool) -> Option<Fault> {
        self.traffic[usize::from(is_reply)] += chunk.len();
        self.requests += usize::from(!is_reply);
        let springs = |trap: &mut Trap| match &mut trap.trigger {
            Trigger::Traffic(total) => self.traffic[0] + self.traffic[1] >= *total,
            Trigger::Request(text, others) => {
                let found = !is_reply && chunk.windows(text.len()).any(|window| window == text);
                found && others.checked_sub(1).map(|fewer| *others = fewer).is_none()
            }
        };
        self.trap.take_if(springs).map(|trap| trap.fault)
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn accept(self: &Arc<Self>, client: TcpStream, server: &str) -> std::io::Result<()> {
        let mut state = self.state();
        state.connections += 1;
        if state.refusing {
            return Ok(());
        }
        let server = TcpStream::connect(server)?;
        let number = state.connections;
        let reply_fault = Arc::new(Mutex::new(None));
        state
            .sockets
            .push([client.try_clone()?, server.try_clone()?]);
        for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
            to.set_nodelay(true)?;
            let (queue, chunks) = mpsc::sync_channel(64);
            let shared = self.clone();
            let from = from.try_clone()?;
            let reply_fault = reply_fault.clone();
            thread::spawn(move || shared.receive(from, is_reply, &reply_fault, &queue));
            let shared = self.clone();
            let to = to.try_clone()?;
            thread::spawn(move || shared.deliver(number, &chunks, to));
        }
        Ok(())
    }

    fn receive(
        &self,
        mut from: TcpStream,
        is_reply: bool,
        reply_fault: &Mutex<Option<Fault>>,
        queue: &mpsc::SyncSender<Chunk>,
    ) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(size @ 1..) = from.read(&mut buffer) {
            let mut state = self.state();
            let mut reply_fault = reply_fault.lock().unwrap();
            match reply_fault
                .take_if(|_| is_reply)
                .or_else(|| state.observe(&buffer[..size], is_reply))
            {
                Some(Fault::DropReply) if is_reply => return,
                Some(Fault::StallReply) if is_reply => state.stalled_up_to = usize::MAX,
                Some(Fault::Cut) => state.cut(),
                Some(Fault::Stall) => state.stalled_up_to = usize::MAX,
                Some(later) => *reply_fault = Some(later),
                None => {}
            }
            drop(reply_fault);
            let due = Instant::now() + state.delay;
            drop(state);
            if queue.send((due, buffer[..size].to_vec())).is_err() {
                return;
            }
        }
    }

    fn deliver(&self, number: usize, chunks: &mpsc::Receiver<Chunk>, mut to: TcpStream) {
        let wait_while_stalled = || {
            drop(
                self.resumed
                    .wait_while(self.state(), |state| number <= state.stalled_up_to),
            )
        };
        _ = chunks.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            wait_while_stalled();
            to.write_all(&bytes)
        });
        wait_while_stalled();
        _ = to.shutdown(Shutdown::Both);
    }
}

/// Bytes, and when they are due.
type Chunk = (Instant, Vec<u8>);
