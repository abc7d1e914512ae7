//! What each of the system's schedulers is told, quoted as that one reads it.

pub(super) const UNIT: &str = "deepcode-schedule";
pub(super) const LABEL: &str = "deepcode.schedule";
/// Ends our line in a crontab.
pub(super) const MARK: &str = "# deepcode schedule";

/// The call that a timer makes. No text here holds a control character.
pub(super) struct Call {
    pub program: String,
    pub env: Vec<(&'static str, String)>,
    /// Where errors go, for a scheduler that keeps none.
    pub log: String,
}

impl Call {
    pub fn service(&self) -> String {
        let env = self.env.iter().map(|(name, value)| {
            format!("Environment={}\n", for_systemd(&format!("{name}={value}")))
        });
        // systemd refuses to run a program with a quote in its path, but takes that as an argument.
        format!(
            "[Unit]\n\
             Description=Run the deepcode jobs that are due\n\n\
             [Service]\n\
             Type=oneshot\n\
             {}\
             ExecStart=/bin/sh -c 'exec \"$$0\" schedule tick' {}\n\
             KillMode=mixed\n\
             SuccessExitStatus=1 3 130\n",
            env.collect::<String>(),
            for_systemd(&self.program).replace('$', "$$"),
        )
    }

    pub fn timer() -> String {
        "[Unit]\n\
         Description=Look for deepcode jobs that are due\n\n\
         [Timer]\n\
         OnCalendar=minutely\n\
         AccuracySec=1s\n\n\
         [Install]\n\
         WantedBy=timers.target\n"
            .into()
    }

    /// An empty calendar matches every minute, and launchd makes up for one that passed in sleep.
    pub fn plist(&self) -> String {
        let env = self.env.iter().map(|(name, value)| {
            format!("    <key>{name}</key><string>{}</string>\n", for_xml(value))
        });
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array><string>{}</string><string>schedule</string><string>tick</string></array>
  <key>EnvironmentVariables</key>
  <dict>
{}  </dict>
  <key>StartCalendarInterval</key><dict/>
  <key>RunAtLoad</key><true/>
  <key>StandardErrorPath</key><string>{}</string>
</dict>
</plist>
"#,
            for_xml(&self.program),
            env.collect::<String>(),
            for_xml(&self.log),
        )
    }

    /// As a command for `sh`, which cron passes on unchanged.
    pub fn command(&self) -> String {
        let env = self.env.iter().map(|(name, value)| format!("{name}={} ", for_cron(value)));
        let (program, log) = (for_cron(&self.program), for_cron(&self.log));
        format!("{}{program} schedule tick >/dev/null 2>>{log}", env.collect::<String>())
    }
}

pub(super) fn crontab_line(command: &str) -> String {
    format!("* * * * * {command} {MARK}")
}

/// One word for `sh`. To cron a bare `%` ends the command, and crons differ on what they make of
/// `\%` and `\\`; outside quotes the first means `%` either way, and the second never occurs.
pub(super) fn for_cron(text: &str) -> String {
    let quoted = text.replace('\'', r#"'"'"'"#).replace('\\', r"\''").replace('%', r"'\%'");
    format!("'{quoted}'")
}

fn for_systemd(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

fn for_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
