# For each path on stdin, prints a line `BYTES TIME` and that many bytes of the file, or `0 0 PROBLEM`.
# Of a long log, only the first line and the last ones are sent.
my ($small, $piece, $largest) = (1 << 13, 1 << 18, 1 << 20);

sub content {
    my ($path) = @_;
    stat $path or return (undef, $!{ENOENT} || $!{ENOTDIR} ? "is missing" : "cannot be read: $!");
    -f _ or return (undef, "is not a file");
    open(my $file, "<:raw", $path) or return (undef, "cannot be read: $!");
    my ($size, $time) = (stat $file)[7, 9];
    defined read($file, my $text, $piece) or return (undef, "cannot be read: $!");
    return ($text, $time) if $size <= $small || $text =~ /\A(\xff\xfe|\xfe\xff)/ && $size <= $piece;
    my ($head) = $text =~ /\A((?:\xef\xbb\xbf)?\s*(?:sep=.\r?\n)?[^\n]*\n)/;
    if (defined $head && length $head < $size && ($head =~ /\}\s*\z/ || $head !~ /\A(\xef\xbb\xbf)?\s*[{[]/)) {
        seek($file, $size - $piece > length $head ? $size - $piece : length $head, 0);
        read($file, my $tail, $piece);
        my @lines = split /^/, $tail;
        shift @lines if $size - $piece > length $head;
        splice @lines, 0, -8 if @lines > 8;
        return ($head . join("", @lines), $time) if @lines;
    }
    return (undef, "has $size bytes, and at most $largest of one document or row are read") if $size > $largest;
    read($file, $text, $largest, length $text);
    return ($text, $time);
}

$/ = "\0";
binmode STDOUT;
while (my $path = <STDIN>) {
    chomp $path;
    my ($text, $fact) = content($path);
    print defined $text ? (length $text, " ", $fact < 0 ? 0 : $fact, "\n", $text) : "0 0 $fact\n";
}
