//! An HTTP server on loopback, for requests that have a `content-length`.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
};

use bytes::Bytes;

/// `reply` gets each request's path and body. Every connection has a thread of its own.
pub fn serve(content_type: &'static str, reply: impl Fn(&str, &[u8]) -> Bytes + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    let address = listener.local_addr().expect("an address");
    thread::spawn(move || {
        for connection in listener.incoming() {
            let reply = reply.clone();
            thread::spawn(move || answer(&connection?, content_type, reply));
        }
    });
    address
}

fn answer(mut connection: &TcpStream, content_type: &str, reply: impl Fn(&str, &[u8]) -> Bytes) -> io::Result<()> {
    let mut reader = BufReader::new(connection);
    let (mut line, mut path, mut request) = (String::new(), String::new(), Vec::new());
    while reader.read_line(&mut line)? > 0 {
        if let Some(target) = line.strip_prefix("POST ") {
            path = target.split(' ').next().unwrap_or_default().to_owned();
        } else if let Some(value) = line.strip_prefix("content-length:") {
            request.resize(value.trim().parse().map_err(io::Error::other)?, 0);
        } else if line == "\r\n" {
            reader.read_exact(&mut request)?;
            let body = reply(&path, &request);
            let head =
                format!("HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n", body.len());
            connection.write_all(&[head.as_bytes(), &body].concat())?;
        }
        line.clear();
    }
    Ok(())
}
