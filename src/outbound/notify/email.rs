//! Plain-text mail over SMTP.

use std::fmt::Write;

use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, Message as Mail};
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;

use super::Sender;
use super::message::Message;
use crate::domain::channel::{Email, Tls};
use crate::domain::delivery::SendResult;
use crate::domain::json::shorten;
use crate::domain::visible::escaped;
use crate::outbound::address::resolve;
use crate::outbound::client::root_cause;

/// Whether it is an address, with or without a name, as in `Ops <ops@example.com>`.
pub fn check_mailbox(text: &str) -> bool {
    !text.contains(char::is_control) && text.parse::<Mailbox>().is_ok()
}

impl Sender {
    /// `id` is the same on every attempt, so that a repeat can be dropped.
    pub(super) async fn mail(&self, to: &Email, message: &Message, id: &str) -> SendResult {
        let mail = match compose(to, message, id) {
            Ok(mail) => mail,
            Err(why) => return SendResult::Abandoned(format!("the mail cannot be written: {why}")),
        };
        match tokio::time::timeout(self.timeout, self.submit(to, mail)).await {
            Ok(Ok(())) => SendResult::Accepted { posted: None },
            Ok(Err(failure)) => failure,
            Err(_) => SendResult::Unreachable("the mail server did not answer in time".into()),
        }
    }

    async fn submit(&self, to: &Email, mail: Mail) -> Result<(), SendResult> {
        let failed = |step| move |error: SmtpError| failure(step, &error, to);
        let addresses = resolve(&to.host, to.port).await.map_err(SendResult::Unreachable)?;
        let (host, hello) = (to.host.clone(), ClientId::default());
        let tls = match to.tls {
            Tls::None => None,
            // Loading the root certificates takes a while.
            Tls::Starttls | Tls::Implicit => {
                let loaded = self.engine.compute(move || TlsParameters::new(host)).await;
                let loaded = loaded.map_err(|error| SendResult::Unreachable(error.to_string()))?;
                Some(loaded.map_err(failed("TLS"))?)
            }
        };
        let (at_once, upgrade) = if to.tls == Tls::Implicit { (tls, None) } else { (None, tls) };
        let connecting =
            AsyncSmtpConnection::connect_tokio1(&*addresses, None, &hello, at_once, None);
        let mut connection = connecting.await.map_err(failed("connecting"))?;
        if let Some(tls) = upgrade {
            connection.starttls(tls, &hello).await.map_err(failed("STARTTLS"))?;
        }
        if let Some((user, password)) = &to.login {
            if !connection.is_encrypted() {
                return Err(SendResult::Abandoned("a password is never sent without TLS".into()));
            }
            let credentials = Credentials::new(user.clone(), password.0.clone());
            connection.auth(DEFAULT_MECHANISMS, &credentials).await.map_err(failed(LOGGING_IN))?;
        }
        connection.send(mail.envelope(), &mail.formatted()).await.map_err(failed("sending"))?;
        // The mail has been taken, so a server that is slow to say goodbye must not undo that.
        let timeout = self.timeout;
        tokio::spawn(async move { tokio::time::timeout(timeout, connection.quit()).await.is_ok() });
        Ok(())
    }
}

const LOGGING_IN: &str = "logging in";

/// Any key may read this. A reply could quote the password, or come from a server that is not for
/// mail, so only the text of a proper refusal is kept.
fn failure(step: &str, error: &SmtpError, to: &Email) -> SendResult {
    let Some(code) = error.status() else {
        let cause =
            if error.is_response() { "the answer is not SMTP".into() } else { root_cause(error) };
        return SendResult::Unreachable(format!("{step} failed: {cause}"));
    };
    let mut why = format!("{step} failed: the mail server answered {code}");
    let said = std::error::Error::source(error).map(ToString::to_string);
    let quotes_password =
        |said: &String| to.login.as_ref().is_some_and(|(_, password)| said.contains(&password.0));
    if let Some(said) = said.filter(|said| step != LOGGING_IN && !quotes_password(said)) {
        let _ = write!(why, " {}", escaped(&shorten(&said, 200))); // A string takes every write.
    }
    SendResult::Refused { why, status: None, retry_after: None }
}

fn compose(to: &Email, message: &Message, id: &str) -> Result<Mail, Box<dyn std::error::Error>> {
    let from: Mailbox = to.from.parse()?;
    let automatic = HeaderName::new_from_ascii_str("Auto-Submitted");
    let mut mail = Mail::builder()
        .message_id(Some(format!("<{id}@{}>", from.email.domain())))
        .from(from)
        .subject(format!("[Checkrein] {}", message.title))
        .raw_header(HeaderValue::new(automatic, "auto-generated".into()))
        .header(ContentType::TEXT_PLAIN);
    for address in &to.to {
        mail = mail.to(address.parse()?);
    }
    let facts =
        message.facts.iter().map(|(label, value)| format!("{label}: {}\n", unlinked(value)));
    let links = message.links.iter().map(|(label, url)| format!("{label}: {url}\n"));
    let (facts, links) = (String::from_iter(facts), String::from_iter(links));
    Ok(mail.body(format!("{}\n\n{facts}\n{links}", message.title))?)
}

/// Mail readers make links of what looks like a URL, a domain or an address, even in plain text.
/// Brackets stop that, as in `https[:]//example[.]com`.
fn unlinked(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + character.len_utf8()..]);
        let follows_word = before.ends_with(char::is_alphanumeric);
        let is_link = match character {
            '.' | '。' | '．' | '｡' => {
                // A decimal has one dot between digits, and an IP address more.
                let rest = after.trim_start_matches(|next: char| next.is_ascii_digit());
                let is_address =
                    rest.strip_prefix('.').is_some_and(|more| more.starts_with(char::is_numeric));
                let is_name = after.starts_with(char::is_alphabetic);
                let is_decimal = before.ends_with(char::is_numeric) && !is_name && !is_address;
                follows_word && after.starts_with(char::is_alphanumeric) && !is_decimal
            }
            ':' => {
                before.ends_with(char::is_alphabetic) && after.starts_with(|next: char| next != ' ')
            }
            '@' => follows_word,
            _ => false,
        };
        match is_link {
            true => out.extend(['[', character, ']']),
            false => out.push(character),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_reader_would_link_is_broken_up() {
        for (text, shown) in [
            ("https://example.com/a", "https[:]//example[.]com/a"),
            ("www.example。com", "www[.]example[。]com"),
            ("mailto:ann@example.com tel:555", "mailto[:]ann[@]example[.]com tel[:]555"),
            ("10.0.0.7/x 3.example", "10[.]0[.]0.7/x 3[.]example"),
        ] {
            assert_eq!(unlinked(text), shown);
        }
    }

    #[test]
    fn amounts_times_and_sentences_are_left_alone() {
        let text = r#"{"amount":12.50,"at":"2026-01-02T10:30:00Z"} Done. Why: @ 3."#;
        assert_eq!(unlinked(text), text);
    }

    #[test]
    fn an_address_cannot_add_a_header() {
        assert!(check_mailbox("Ops <ops@example.com>"));
        for text in ["a@example.com\r\nBcc: b@example.com", "\"A\nB\" <a@example.com>", "a", ""] {
            assert!(!check_mailbox(text), "{text}");
        }
    }
}
