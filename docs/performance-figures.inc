.. Written by python -m benchmarks.report. Do not edit.

.. begin table

=======================================  =================  ====================  =================  =========  ======
Contender                                First request      With savepoint=False  Replay             Bare view  Django
=======================================  =================  ====================  =================  =========  ======
bare view plus one INSERT (the floor)    1.19 [1.15, 1.24]  1.18 [1.14, 1.22]                        1.28 ms    6.1.4
django-idempotency-key, Redis            1.79 [1.74, 1.82]  1.79 [1.75, 1.83]     0.54 [0.53, 0.56]  1.41 ms    6.1.4
justonce, Django store, inside atomic    2.08 [2.04, 2.14]  2.11 [2.05, 2.17]     1.03 [1.01, 1.07]  1.31 ms    6.1.4
django-idempotency, ATOMIC_REQUESTS      2.13 [2.08, 2.19]  2.44 [2.33, 2.50]     0.79 [0.78, 0.81]  1.65 ms    6.1.4
idemkit, Redis                           2.33 [2.26, 2.40]  2.30 [2.21, 2.41]     0.64 [0.63, 0.66]  1.44 ms    6.1.4
django-idempotency                       2.41 [2.36, 2.54]  2.23 [2.16, 2.31]     0.76 [0.75, 0.79]  1.39 ms    6.1.4
django-idempotency, prepared statements  2.57 [2.46, 2.64]  2.29 [2.21, 2.36]     0.80 [0.78, 0.81]  1.20 ms    6.1.4
idemkit, PostgreSQL                      3.43 [3.28, 3.58]  3.48 [3.29, 3.59]     1.14 [1.10, 1.18]  1.50 ms    6.1.4
drf-idempotency                          3.92 [3.78, 4.02]  3.91 [3.80, 3.98]     0.94 [0.90, 0.96]  1.37 ms    5.2.20
djangorestframework-idempotency-key      4.73 [4.57, 4.84]  4.47 [4.36, 4.58]     2.12 [2.06, 2.20]  1.35 ms    6.1.4
drf-idempotencykey                       5.70 [5.57, 5.90]  5.65 [5.53, 5.85]     3.00 [2.94, 3.10]  1.41 ms    6.1.4
=======================================  =================  ====================  =================  =========  ======

120 rounds of 9 requests. The brackets hold each median's 95% confidence interval.

A request with no key takes 1.041 [1.036, 1.046] times as long as the bare view.
To show the noise, a second copy of the bare view measures 0.996 [0.992, 1.000].

.. end table

.. begin commits

=====================================  =================  ===============  =========
Contender                              First request      Writing commits  Bare view
=====================================  =================  ===============  =========
justonce, Django store, inside atomic  1.44 [1.41, 1.47]  1                2.84 ms
django-idempotency                     1.59 [1.57, 1.62]  1                2.69 ms
idemkit, PostgreSQL                    3.17 [3.11, 3.22]  3                2.72 ms
drf-idempotency                        3.28 [3.25, 3.35]  3                2.72 ms
djangorestframework-idempotency-key    3.62 [3.56, 3.67]  3                2.66 ms
drf-idempotencykey                     4.12 [4.07, 4.17]  3                2.74 ms
=====================================  =================  ===============  =========

100 rounds of 7 requests. The brackets hold each median's 95% confidence interval.
The delay measured 1.13 ms a commit.

.. end commits

.. begin scale

======================  ===========================
Request                 Time, full table over empty
======================  ===========================
First request           1.04 [1.03, 1.06]
Replay of a recent key  1.02 [1.00, 1.04]
Replay of an old key    1.08 [1.06, 1.11]
======================  ===========================

The full table held 2,000,000 keys in 988 MB; the empty one ended with the run's own 5,018.
Over 10,000 requests, a key took 550 bytes of table and 222 of indexes, of which 155 were the stored response.

.. end scale

.. begin purge

The purge took 4.29 s for 1,000,000 keys, and one bare ``DELETE`` 1.52 s (medians of 3).
The p99 of live requests was 5.41 ms before it (3,000 requests) and 12.69 ms during it (2,440).
The process peaked at 60.4 MB of memory, and at 60.5 MB for a tenth of the keys.

.. end purge

.. begin fingerprint

==============  =========  =======  ===========
Body            Time       A byte   Peak memory
==============  =========  =======  ===========
JSON, 1 KB      0.07 ms    69.7 ns  6.59 KB
JSON, 99 KB     4.21 ms    42.5 ns  768 KB
JSON, 1.98 MB   90.74 ms   45.8 ns  16.7 MB
Upload, 10 MB   29.71 ms   3.0 ns   3.09 MB
Upload, 100 MB  288.32 ms  2.9 ns   3.09 MB
==============  =========  =======  ===========

.. end fingerprint

.. begin throughput

=====================================  =================  ================  ==============
Server                                 Requests a second  Of the bare view  Refused
=====================================  =================  ================  ==============
bare view                              779                100%              none
django-idempotency                     410                54%               none
django-idempotency-key, Redis          533                68%               365 (HTTP 423)
justonce, Django store, inside atomic  450                64%               none
=====================================  =================  ================  ==============

2 sync workers and 4 clients.

.. end throughput

.. begin profile

=================  =========  =============  ====================  ========
Step               Bare view  First request  With savepoint=False  Replay
=================  =========  =============  ====================  ========
Take the key                  672 µs         651 µs                452 µs
SAVEPOINT                     135 µs
The view's INSERT  479 µs     357 µs         365 µs
RELEASE SAVEPOINT             135 µs
Save the key                  444 µs         436 µs
COMMIT             397 µs     533 µs         530 µs                101 µs
Python             957 µs     1,936 µs       1,803 µs              854 µs
Total              1,833 µs   4,212 µs       3,785 µs              1,406 µs
=================  =========  =============  ====================  ========

.. end profile

.. begin summary

Against a DRF view that inserts one row into PostgreSQL in 1.4 ms, a first request takes 2.41 times
as long, so a key adds 2.0 ms. If the view's own block is ``atomic(savepoint=False)``, it takes 2.23
times as long. A replay takes 0.76 times. Of 7 set-ups of other packages, the fastest first request
is 2.08 with keys in SQL and 1.79 with keys in Redis, and the fastest replay is 0.54.

.. end summary

.. begin machine

:Hardware: Intel(R) Xeon(R) Processor @ 2.60GHz, 2 logical cores, 24 GiB
:System: Linux x86_64, Python 3.12.15
:PostgreSQL: 15.18, fsync = on, synchronous_commit = on, shared_buffers = 128MB, max_wal_size = 1GB
:Libraries: Django 6.1.4, djangorestframework 3.18.3, psycopg-binary 3.3.11, gunicorn 27.0.1
:Peers: ``django-idempotency-key==1.3.0``, ``djangorestframework-idempotency-key==1.0.3``, ``drf-idempotency==1.0.0``, ``drf-idempotencykey==0.2.0``, ``idemkit[redis,postgres]==1.0.2``, ``justonce[django]==0.2.0``
:Conditions: a round trip took 0.07 ms and a durable commit 0.20 ms; the load average at the start was 0.9

.. end machine

.. begin outbox

To be measured.

.. end outbox
