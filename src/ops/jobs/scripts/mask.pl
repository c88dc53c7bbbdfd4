# Copies stdin to stdout, with *** for the value of each variable that an argument names.
# It holds back only what may be the beginning of one, so progress bars still move.
$SIG{TERM} = "IGNORE";
$| = 1;
my @secrets = sort { length $b <=> length $a } @ENV{@ARGV};
my ($any, $held) = (join("|", map { quotemeta } @secrets), "");
while (sysread STDIN, $held, 65536, length $held) {
    my $kept = 0;
    for my $secret (@secrets) {
        for (my $size = length($secret) - 1; $size > $kept; $size--) {
            $kept = $size if $size <= length $held && substr($held, -$size) eq substr($secret, 0, $size);
        }
    }
    # A match that begins before the held part is whole, or else that part would be longer.
    my ($end, $ready) = (length($held) - $kept, 0);
    while ($held =~ /$any/g and $-[0] < $end) {
        print substr($held, $ready, $-[0] - $ready), "***";
        $ready = $+[0];
    }
    print substr($held, $ready, $end - $ready) if $end > $ready;
    $held = substr($held, $end > $ready ? $end : $ready);
}
$held =~ s/$any/***/g;
print $held;
