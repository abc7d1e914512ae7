//! A tool's settings file, less the logins in it.

const KEYS: [&str; 10] = [
    "token",
    "password",
    "passwd",
    "passphrase",
    "secret",
    "_auth",
    "authident",
    "apikey",
    "extraheader",
    "authorization",
];

/// `text` without the lines that set a secret, and without the logins in its URLs. It reads INI,
/// TOML, YAML, XML and Java properties alike. A reference to a variable is no secret.
pub fn without_logins(text: &str) -> String {
    text.split_inclusive('\n').filter(|line| !sets_secret(line)).map(without_url_logins).collect()
}

fn sets_secret(line: &str) -> bool {
    let lower = line.to_ascii_lowercase().replace("api_key", "apikey").replace("api-key", "apikey");
    let has_value = |rest: &str| {
        let rest = rest.trim_start_matches(|c: char| c.is_alphanumeric() || "_-".contains(c));
        let rest = rest.strip_prefix(['"', '\'']).unwrap_or(rest).trim_start();
        let value =
            rest.strip_prefix(['=', ':', '>']).or(rest.starts_with(['"', '\'']).then_some(rest));
        let value = value.unwrap_or_default().trim().trim_start_matches(['"', '\'']);
        // The others begin a table or a list, or end an element.
        !value.is_empty()
            && !value.starts_with("${")
            && !matches!(value, "[" | "{")
            && !value.starts_with("</")
    };
    // These are also parts of other words, so they count only at the end of a name.
    let name = lower.split(['=', ':', '>']).next().unwrap_or_default().trim_end();
    let is_short = ["key", "pass", "pwd"].iter().any(|ending| name.ends_with(ending));
    is_short && has_value(&lower[name.len()..])
        || KEYS.iter().flat_map(|key| lower.split(key).skip(1)).any(has_value)
        // Conda has its token in a channel's path.
        || lower.contains("://") && lower.contains("/t/")
        || crate::tokens(line).next().is_some()
}

pub(crate) fn without_url_logins(line: &str) -> String {
    let mut pieces = line.split_inclusive("://");
    let mut kept = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let authority = piece.split(['/', ' ', '"', '\'', '\n']).next().unwrap_or_default();
        let is_login = |at: &usize| !kept.ends_with("ssh://") && !authority[..*at].contains('$');
        kept += &piece[authority.rfind('@').filter(is_login).map_or(0, |at| at + 1)..];
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_go_and_the_rest_stays() {
        let secret = [
            "//registry.example/:_authToken=dummy\r\n",
            "  npmAuthToken: \"dummy\"\n",
            "<password>dummy</password>\n",
            "repo = { url = \"x\", token = \"dummy\" }\n",
            "\textraHeader = AUTHORIZATION: basic dummy\n",
            "signing.password = $dummy",
            "gpr.key=dummy\n",
            "\tsmtpPass = dummy\n",
            "password \"dummy\"\n",
            "\"//registry.example/:_authToken\" \"dummy\"\n",
            "build --remote_header=Authorization=Bearer dummy\n",
        ];
        for line in secret {
            assert_eq!(without_logins(line), "", "{line}");
        }
        let plain = "registry=https://mirror.example/\n_authToken=${NPM_TOKEN}\n\
                     [url \"ssh://git@example.com/\"]\nproviders = [\"cargo:token\"]\n";
        assert_eq!(without_logins(plain), plain);
        assert_eq!(
            without_logins("url = https://me:dummy@a.example/b@c"),
            "url = https://a.example/b@c"
        );
    }
}
