//! A receiver that is cheap enough not to matter. It notes when each delivery first arrives.
//! An event holds its number as `"n":7`, and the path its endpoint's, as `/3`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use firemoot_tests::{Authority, until};
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;

#[derive(Clone, Copy, Default)]
pub enum Manner {
    #[default]
    Prompt,
    OverTls,
    After(Duration),
    /// It reads and never answers.
    Never,
    /// It closes a connection that has been idle for this long.
    Impatient(Duration),
}

static NUMBER: LazyLock<memmem::Finder<'_>> = LazyLock::new(|| memmem::Finder::new(b"\"n\":"));

type Arrivals = Arc<Mutex<HashMap<(u64, u64), Instant>>>;

pub struct Sink {
    pub origin: String,
    pub authority: Option<Authority>,
    arrivals: Arrivals,
    _stop: oneshot::Sender<()>,
}

impl Sink {
    pub fn start(manner: Manner) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            socket.listen(4096)
        });
        let listener = listener.unwrap();
        let authority = matches!(manner, Manner::OverTls).then(Authority::create);
        let tls =
            authority.as_ref().map(|authority| tokio_native_tls::TlsAcceptor::from(authority.acceptor("IP:127.0.0.1")));
        let origin = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (arrivals, (stop, stopped)) = (Arc::new(Mutex::new(HashMap::with_capacity(200_000))), oneshot::channel());

        let shared = arrivals.clone();
        let accept = async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, arrivals) = (tls.clone(), shared.clone());
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => {
                            serve(tls.accept(tokio::io::BufReader::new(stream)).await.ok()?, manner, arrivals).await
                        }
                        None => serve(stream, manner, arrivals).await,
                    }
                });
            }
        };
        runtime.spawn(accept);
        std::thread::spawn(move || runtime.block_on(stopped));
        Sink { origin, authority, arrivals, _stop: stop }
    }

    pub fn count(&self) -> usize {
        self.arrivals.lock().unwrap().len()
    }

    /// Fails unless exactly that many different deliveries arrive.
    pub fn wait_for(&self, count: usize) {
        while self.count() < count {
            let seen = self.count();
            until("more deliveries", || self.count() > seen);
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(self.count(), count);
    }

    /// Deliveries a second, from the first arrival to the last.
    pub fn rate(&self, count: usize) -> f64 {
        Sink::joint_rate(std::slice::from_ref(self), count)
    }

    /// The same over several, which each get that many.
    pub fn joint_rate(sinks: &[Sink], each: usize) -> f64 {
        sinks.iter().for_each(|sink| sink.wait_for(each));
        let times = Vec::from_iter(sinks.iter().flat_map(|sink| sink.arrivals.lock().unwrap().clone().into_values()));
        times.len() as f64 / (*times.iter().max().unwrap() - *times.iter().min().unwrap()).as_secs_f64()
    }

    /// At endpoint 0.
    pub fn arrival(&self, number: usize) -> Instant {
        self.arrivals.lock().unwrap()[&(0, number as u64)]
    }
}

fn number_after(label: &[u8], text: &[u8]) -> Option<u64> {
    let digits = text[memmem::find(text, label)? + label.len()..]
        .trim_ascii_start()
        .iter()
        .take_while(|byte| byte.is_ascii_digit());
    Some(digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0')))
}

async fn serve(mut stream: impl AsyncRead + AsyncWrite + Unpin, manner: Manner, arrivals: Arrivals) -> Option<()> {
    if matches!(manner, Manner::Never) {
        return tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok().map(drop);
    }
    let mut buffer = Vec::with_capacity(4096);
    loop {
        let read = stream.read_buf(&mut buffer);
        let read = match manner {
            Manner::Impatient(patience) => tokio::time::timeout(patience, read).await.ok()?,
            _ => read.await,
        };
        read.ok().filter(|read| *read > 0)?;
        let Some((head, body)) = memmem::find(&buffer, b"\r\n\r\n").map(|end| buffer.split_at(end + 4)) else {
            continue;
        };
        if (body.len() as u64) < number_after(b"content-length:", head)? {
            continue;
        }
        memmem::find(head, b"x-signature")?;
        let (endpoint, now) = (number_after(b"/", head)?, Instant::now());
        // Only a batch is searched to its end.
        for at in NUMBER.find_iter(body).take(if body[0] == b'[' { usize::MAX } else { 1 }) {
            arrivals.lock().unwrap().entry((endpoint, number_after(b":", &body[at..])?)).or_insert(now);
        }
        buffer.clear();
        if let Manner::After(delay) = manner {
            tokio::time::sleep(delay).await;
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await.ok()?;
    }
}
