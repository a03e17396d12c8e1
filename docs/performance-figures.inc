.. Written by python -m benchmarks.report. Do not edit.

.. begin table

.. warning:: These figures come from a run that was too short or too noisy to rely on.

=======================================  =================  ====================  =================  =========  ======
Contender                                First request      With savepoint=False  Replay             Bare view  Django
=======================================  =================  ====================  =================  =========  ======
bare view plus one INSERT (the floor)    1.18 [1.08, 1.58]  1.22 [1.07, 1.35]                        1.03 ms    6.1.4
django-idempotency-key, Redis            1.77 [1.55, 2.15]  1.91 [1.60, 2.05]     0.58 [0.51, 0.68]  1.01 ms    6.1.4
justonce, Django store, inside atomic    1.98 [1.79, 2.28]  1.97 [1.83, 2.31]     1.05 [0.87, 1.16]  1.13 ms    6.1.4
django-idempotency, ATOMIC_REQUESTS      2.19 [1.76, 2.45]  2.60 [2.13, 2.95]     0.81 [0.68, 0.86]  1.22 ms    6.1.4
idemkit, Redis                           2.42 [2.10, 2.64]  2.16 [1.90, 2.73]     0.63 [0.49, 0.83]  1.04 ms    6.1.4
django-idempotency, prepared statements  2.63 [2.17, 3.01]  2.41 [2.12, 2.66]     0.87 [0.68, 1.02]  0.97 ms    6.1.4
django-idempotency                       2.85 [2.29, 3.05]  2.47 [2.13, 2.69]     0.85 [0.79, 1.00]  0.94 ms    6.1.4
drf-idempotency                          3.87 [3.69, 4.40]  4.05 [3.73, 4.53]     0.90 [0.73, 1.09]  1.01 ms    5.2.20
idemkit, PostgreSQL                      3.90 [2.93, 4.81]  3.68 [2.58, 4.06]     1.14 [0.71, 1.35]  1.05 ms    6.1.4
djangorestframework-idempotency-key      4.74 [2.95, 6.08]  4.40 [3.80, 4.84]     2.00 [1.72, 2.53]  1.07 ms    6.1.4
drf-idempotencykey                       5.92 [5.28, 6.30]  5.66 [4.73, 6.03]     2.93 [2.59, 3.51]  1.08 ms    6.1.4
=======================================  =================  ====================  =================  =========  ======

15 rounds of 9 requests. The brackets hold each median's 95% confidence interval.

A request with no key takes 1.036 [1.014, 1.061] times as long as the bare view.
To show the noise, a second copy of the bare view measures 1.010 [0.993, 1.052].

.. end table

.. begin commits

=====================================  =================  ===============  =========
Contender                              First request      Writing commits  Bare view
=====================================  =================  ===============  =========
justonce, Django store, inside atomic  1.60 [1.18, 2.43]  1                4.55 ms
django-idempotency                     1.79 [1.38, 2.33]  1                4.79 ms
idemkit, PostgreSQL                    3.10 [2.00, 4.16]  3                4.52 ms
drf-idempotency                        3.37 [2.15, 4.66]  3                4.73 ms
djangorestframework-idempotency-key    3.85 [3.07, 4.67]  3                4.68 ms
drf-idempotencykey                     4.23 [3.71, 5.32]  3                4.62 ms
=====================================  =================  ===============  =========

10 rounds of 7 requests. The brackets hold each median's 95% confidence interval.
The delay measured 1.15 ms a commit.

.. end commits

.. begin scale

======================  ===========================
Request                 Time, full table over empty
======================  ===========================
First request           1.03 [0.87, 1.39]
Replay of a recent key  0.91 [0.62, 2.05]
Replay of an old key    1.66 [0.66, 3.22]
======================  ===========================

The full table held 50,000 keys in 25.3 MB; the empty one ended with the run's own 378.
Over 10,000 requests, a key took 456 bytes of table and 198 of indexes, of which 155 were the stored response.

.. end scale

.. begin purge

The purge took 0.46 s for 50,000 keys, and one bare ``DELETE`` 0.19 s (medians of 1).
The p99 of live requests was 25.14 ms before it (100 requests) and 31.64 ms during it (20).
The process peaked at 60.9 MB of memory, and at 61 MB for a tenth of the keys.

.. end purge

.. begin fingerprint

==============  =========  ========  ===========
Body            Time       A byte    Peak memory
==============  =========  ========  ===========
JSON, 1 KB      0.10 ms    101.4 ns  7.63 KB
JSON, 99 KB     15.15 ms   153.0 ns  748 KB
JSON, 1.98 MB   325.55 ms  164.4 ns  15.4 MB
Upload, 10 MB   120.08 ms  12.0 ns   207 KB
Upload, 100 MB  894.40 ms  8.9 ns    207 KB
==============  =========  ========  ===========

.. end fingerprint

.. begin throughput

=====================================  =================  ================  =============
Server                                 Requests a second  Of the bare view  Refused
=====================================  =================  ================  =============
bare view                              105                100%              none
django-idempotency                     57                 54%               none
django-idempotency-key, Redis          53                 51%               23 (HTTP 423)
justonce, Django store, inside atomic  59                 56%               none
=====================================  =================  ================  =============

2 sync workers and 4 clients.

.. end throughput

.. begin profile

=================  =========  =============  ====================  ========
Step               Bare view  First request  With savepoint=False  Replay
=================  =========  =============  ====================  ========
Take the key                  1,676 µs       1,754 µs              1,485 µs
SAVEPOINT                     288 µs
The view's INSERT  1,388 µs   428 µs         719 µs
RELEASE SAVEPOINT             225 µs
Save the key                  550 µs         723 µs
COMMIT             950 µs     1,173 µs       1,044 µs              107 µs
Python             899 µs     1,676 µs       1,625 µs              838 µs
Total              3,236 µs   6,016 µs       5,866 µs              2,430 µs
=================  =========  =============  ====================  ========

.. end profile

.. begin summary

Against a DRF view that inserts one row into PostgreSQL in 0.9 ms, a first request takes 2.85 times
as long, so a key adds 1.7 ms. If the view's own block is ``atomic(savepoint=False)``, it takes 2.47
times as long. A replay takes 0.85 times. Of 7 set-ups of other packages, the fastest first request
is 1.98 with keys in SQL and 1.77 with keys in Redis, and the fastest replay is 0.58. These figures
come from a run that was too short or too noisy to rely on.

.. end summary

.. begin machine

:Hardware: Intel(R) Xeon(R) Processor @ 2.60GHz, 2 logical cores, 24 GiB
:System: Linux x86_64, Python 3.12.15
:PostgreSQL: 15.18, fsync = on, synchronous_commit = on, shared_buffers = 128MB, max_wal_size = 1GB
:Libraries: Django 6.1.4, djangorestframework 3.18.3, psycopg-binary 3.3.11, gunicorn 27.0.1
:Peers: ``django-idempotency-key==1.3.0``, ``djangorestframework-idempotency-key==1.0.3``, ``drf-idempotency==1.0.0``, ``drf-idempotencykey==0.2.0``, ``idemkit[redis,postgres]==1.0.2``, ``justonce[django]==0.2.0``
:Conditions: a round trip took 0.07 ms and a durable commit 0.50 ms; the load average at the start was 2.1

.. end machine
