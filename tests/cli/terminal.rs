//! What a user sees in a real terminal.

use crate::harness::*;

struct Terminal<'a>(&'a User);

impl<'a> Terminal<'a> {
    fn open(user: &'a User) -> Self {
        user.shell("tmux -S tmux.sock -f /dev/null new -d -x 120 -y 60 'PS1=ready: bash --norc'").exits(0);
        Self(user)
    }

    fn enter(&self, text: &str) {
        self.0
            .shell(&format!("tmux -S tmux.sock send-keys {} Enter", shlex::try_quote(text).unwrap()))
            .exits(0);
    }

    fn await_text(&self, piece: &str) -> String {
        let mut screen = String::new();
        eventually(piece, || {
            screen = self.0.shell("tmux -S tmux.sock capture-pane -p -J").exits(0).stdout;
            screen.contains(piece)
        });
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.shell("tmux -S tmux.sock kill-server");
    }
}

#[test]
fn progress_is_live_logins_are_interactive_and_questions_are_asked() {
    let script = "echo half way; until [ -e /go ]; do sleep 0.1; done";
    let bed = Bed::new(&format!("{PAIR}plugins = ['slow']\n[plugin.slow]\non = 'workers'\nrun = '{script}'"));
    let terminal = Terminal::open(&bed);
    terminal.enter("$GCLUSTER_BIN start lbb; echo status=$?");
    terminal.await_text("Launch? [y/N]");
    terminal.enter("");
    terminal.await_text("status=1");
    bed.assert_untouched();

    terminal.enter("clear; $GCLUSTER_BIN start lab");
    let screen = terminal.await_text("half way");
    let live: Vec<&str> =
        screen.lines().filter(|line| line.contains("node001 ") && !line.contains("spot")).collect();
    assert_eq!(live.len(), 1, "{screen}");
    assert_has(live[0], &["slow: configure", "half way"]);
    bed.on(&bed.id_of("node001"), "touch /go");
    assert!(!terminal.await_text("End it:").contains("half way"));

    terminal.enter("$GCLUSTER_BIN sshmaster");
    terminal.await_text("gcluster@master:~$");
    terminal.enter("exit");
    terminal.await_text("logout");
    terminal.enter("$GCLUSTER_BIN terminate");
    terminal.await_text("Terminate? [y/N]");
    terminal.enter("y");
    terminal.await_text("nothing of it is left");
    bed.assert_clean();
}
