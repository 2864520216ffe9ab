# Lets ARC's A-REX describe its batch system with `nodetide lrms-info`.
#
# Install it in ARC's own folder under the name that A-REX loads, such as SLURMmod.pm. docs/lrms-info.md has the steps.
# A-REX silently goes back to its own code if this file fails to load, so it uses only modules that ARC itself needs.
package Nodetide;

use strict;
use warnings;

use Exporter ();
use File::Basename qw(basename);
use File::Temp ();
use JSON::XS qw(decode_json encode_json);
use LogUtils;

my $log = LogUtils->getLogger('nodetide');

# The options of arc.conf that the batch system's commands take from their environment.
my @ENVIRONMENT = qw(condor_config sge_root sge_cell sge_qmaster_port sge_execd_port);

sub get_lrms_options_schema { return { map { $_ => '*' } @ENVIRONMENT } }

sub get_lrms_info {
    my ($options) = @_;
    my $info = decode_json(run_nodetide($options));

    # ARC's schema says kB, but A-REX publishes these two unchanged, in GLUE fields that are in MB.
    for my $node (values %{ $info->{nodes} }) {
        $node->{$_} = int($node->{$_} / 1024) for grep { defined $node->{$_} } qw(pmem vmem);
    }
    # A-REX uses a queue's node names as patterns, so node1 would also select node10.
    for my $queue (values %{ $info->{queues} }) {
        $_ = '^' . quotemeta($_) . '$' for @{ $queue->{nodes} };
    }
    return $info;
}

sub run_nodetide {
    my ($options) = @_;
    my %queues = map { $_ => { users => $options->{queues}{$_}{users} } } keys %{ $options->{queues} };
    my $question = File::Temp->new;
    print {$question} encode_json({ lrms => $options->{lrms}, queues => \%queues, jobs => $options->{jobs} });
    close $question or $log->error("cannot write $question: $!");

    local %ENV = (%ENV, map { uc() => $options->{$_} } grep { $options->{$_} } @ENVIRONMENT);
    my $commands = $options->{ lc($options->{lrms}) =~ s/^pbspro$/pbs/r . '_bin_path' };
    $ENV{PATH} = "$commands:$ENV{PATH}" if $commands;

    # An error ends this round, and A-REX keeps its last description. An empty one would say that every job has ended.
    open my $output, '-|', 'nodetide', 'lrms-info', '--options', "$question" or $log->error("cannot run nodetide: $!");
    my $answer = do { local $/; <$output> };
    close $output or $log->error('nodetide lrms-info failed, and the lines above say why');
    return $answer;
}

# A-REX imports the two functions from the package that has the name of the file.
{
    no strict 'refs';
    my $package = basename(__FILE__, '.pm');
    @{"${package}::EXPORT_OK"} = qw(get_lrms_info get_lrms_options_schema);
    *{"${package}::$_"} = \&$_ for @{"${package}::EXPORT_OK"};
    *{"${package}::import"} = \&Exporter::import;
}

1;
