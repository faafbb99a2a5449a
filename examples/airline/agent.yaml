# An airline's support policy, as rules for the tools of tau-bench's airline agent.
#
#   checkrein agents test examples/airline/agent.yaml
#   checkrein agents apply examples/airline/agent.yaml
#
# `args` is what the model asks for, and `context.now` is the airline's clock, which the client
# sends with each call. A fact is what an earlier call returned. A call that lacks a fact or breaks
# a rule is blocked, and the model is told the reason.
name: airline-policy
description: Books, changes and cancels flights within the airline's policy.
timezone: UTC # The airline's times have no zone, so all are read in this one.

policies:
  - tools: [cancel_reservation, update_reservation_*]
    facts:
      booking: # The newest result with this call's reservation id.
        from: &booking-tools [get_reservation_details, book_reservation, cancel_reservation,
          update_reservation_flights, update_reservation_baggages, update_reservation_passengers]
        match: {result.reservation_id: reservation_id}
        id: look-up-booking
        reason: Look up the booking with get_reservation_details first.

  - tools: [book_reservation, send_certificate]
    facts:
      user: # The newest profile.
        from: get_user_details
        id: look-up-user
        reason: Look up the user with get_user_details first.

  - tools: [cancel_reservation]
    policy:
      require:
        - id: not-flown
          that: >-
            cel.bind(today, timestamp(context.now.substring(0, 10)),
              booking.flights.all(flight, timestamp(flight.date) >= today))
          reason: A trip cannot be cancelled once any of it has been flown.
        - id: cancellable
          that: >-
            booking.cabin == "business" || booking.insurance == "yes"
            || timestamp(context.now) - timestamp(booking.created_at) <= duration("24h")
          reason: A booking can be cancelled only if it is business class, is insured, or was made in the last 24 hours.

  - tools: [update_reservation_flights]
    policy:
      require:
        - id: basic-economy
          that: >-
            booking.cabin != "basic_economy"
            || args.flights.map(flight, [flight.flight_number, flight.date])
            == booking.flights.map(flight, [flight.flight_number, flight.date])
          reason: The flights of a basic economy booking cannot be changed.

  - tools: [update_reservation_flights, update_reservation_baggages]
    policy:
      require:
        - id: no-certificate
          that: '!args.payment_id.startsWith("certificate")'
          reason: A certificate cannot pay for a change. Use a credit card or a gift card.

  - tools: [update_reservation_baggages]
    policy:
      require:
        - id: bags-only-up
          that: args.total_baggages >= booking.total_baggages
          reason: Bags can be added, but not removed.

  - tools: [update_reservation_passengers]
    policy:
      require:
        - id: same-head-count
          that: type(args.passengers) == list && size(args.passengers) == size(booking.passengers)
          reason: The number of passengers cannot change.

  - tools: [book_reservation]
    policy:
      require:
        - id: payment-mix
          that: >-
            size(args.payment_methods.filter(pay, pay.payment_id.startsWith("certificate"))) <= 1
            && size(args.payment_methods.filter(pay, pay.payment_id.startsWith("credit_card"))) <= 1
            && size(args.payment_methods.filter(pay, pay.payment_id.startsWith("gift_card"))) <= 3
          reason: A booking takes at most one certificate, one credit card and three gift cards.
        - id: own-payment
          that: args.payment_methods.all(pay, pay.payment_id in user.payment_methods)
          reason: Each payment method must be in the user's profile.
        - id: bag-fees
          that: >-
            type(args.passengers) == list && cel.bind(free_bags, {
              "regular": {"basic_economy": 0, "economy": 1, "business": 2},
              "silver":  {"basic_economy": 1, "economy": 2, "business": 3},
              "gold":    {"basic_economy": 2, "economy": 3, "business": 3}
            }[user.membership][args.cabin] * size(args.passengers),
            args.nonfree_baggages == math.greatest([args.total_baggages - free_bags, 0]))
          reason: >-
            nonfree_baggages must be the bags beyond the allowance. For each passenger in basic economy,
            economy and business, that is 0, 1, 2 for a regular member, 1, 2, 3 for silver and 2, 3, 3 for gold.

  - tools: [send_certificate]
    facts:
      bookings: {from: *booking-tools, all: true} # Every booking that the run has seen.
    policy:
      require:
        - id: certificate-amount
          that: bookings.exists(b, args.amount in [50 * size(b.passengers), 100 * size(b.passengers)])
          reason: A certificate is $50 or $100 for each passenger of a booking that you have looked up.
        - id: certificate-earned
          that: >-
            user.membership in ["silver", "gold"]
            || bookings.exists(b, b.insurance == "yes" || b.cabin == "business")
          reason: Only silver and gold members, and those with an insured or business class booking, get a certificate.

# `&name` names a value, `*name` repeats it, and `<<: *name` repeats it with changes.
tests:
  - name: a booking made exactly 24 hours ago, that leaves today, can be cancelled
    before:
      - &look-up
        tool: get_reservation_details
        args: {reservation_id: TRIP01}
        result: &trip
          reservation_id: TRIP01
          cabin: economy
          insurance: "no"
          created_at: 2024-05-14T15:00:00
          flights:
            - &out {flight_number: XY1, date: 2024-05-15}
            - &back {flight_number: XY2, date: 2024-05-22}
          passengers: [&ana {first_name: Ana}, &bo {first_name: Bo}]
          total_baggages: 2
    call: &cancel
      tool: cancel_reservation
      args: {reservation_id: TRIP01}
      context: {now: 2024-05-15T15:00:00}
    expect: allow
  - name: one made a second earlier cannot
    before: [{<<: *look-up, result: &old {<<: *trip, created_at: 2024-05-14T14:59:59}}]
    call: *cancel
    expect: block
    rule: cancellable
  - name: unless it is insured
    before: [&insured {<<: *look-up, result: {<<: *old, insurance: "yes"}}]
    call: *cancel
    expect: allow
  - name: or business class
    before: [&business {<<: *look-up, result: {<<: *old, cabin: business}}]
    call: *cancel
    expect: allow
  - name: a trip that began yesterday cannot be cancelled
    before: [*business]
    call: {<<: *cancel, context: {now: 2024-05-16T00:00:00}}
    expect: block
    rule: not-flown
  - name: nothing is cancelled without the airline's clock
    before: [*business]
    call: {tool: cancel_reservation, args: {reservation_id: TRIP01}}
    expect: block
    rule: not-flown
  - name: looking up another booking is not enough
    before: [*look-up]
    call: {<<: *cancel, args: {reservation_id: TRIP02}}
    expect: block
    rule: look-up-booking
  - name: nor is a look-up that failed
    before: [{tool: get_reservation_details, args: {reservation_id: TRIP01}, error: not found}]
    call: *cancel
    expect: block
    rule: look-up-booking

  - name: basic economy can change cabin on the same flights
    before: [&basic {<<: *look-up, result: {<<: *trip, cabin: basic_economy}}]
    call: &upgrade
      tool: update_reservation_flights
      args: &change {reservation_id: TRIP01, cabin: economy, flights: [*out, *back], payment_id: gift_card_1}
    expect: allow
  - name: basic economy cannot change a date
    before: [*basic]
    call: &move {<<: *upgrade, args: {<<: *change, flights: [*out, {<<: *back, date: 2024-05-23}]}}
    expect: block
    rule: basic-economy
  - name: basic economy cannot reorder its flights
    before: [*basic]
    call: {<<: *upgrade, args: {<<: *change, flights: [*back, *out]}}
    expect: block
    rule: basic-economy
  - name: basic economy cannot drop a flight
    before: [*basic]
    call: {<<: *upgrade, args: {<<: *change, flights: [*out]}}
    expect: block
    rule: basic-economy
  - name: a booking that has been upgraded can change a date
    before: [*basic, {<<: *upgrade, result: *trip}]
    call: *move
    expect: allow
  - name: a change that failed can be tried again
    before: [*look-up, {<<: *move, error: not enough seats}]
    call: *move
    expect: allow
  - name: a certificate cannot pay for other flights
    before: [*look-up]
    call: {<<: *upgrade, args: {<<: *change, payment_id: certificate_1}}
    expect: block
    rule: no-certificate

  - name: the bags can stay as they are
    before: [*look-up]
    call:
      tool: update_reservation_baggages
      args: &bags {reservation_id: TRIP01, total_baggages: 2, nonfree_baggages: 0, payment_id: gift_card_1}
    expect: allow
  - name: a bag that was just added cannot be removed
    before:
      - *look-up
      - {tool: update_reservation_baggages, args: {<<: *bags, total_baggages: 3}, result: {<<: *trip, total_baggages: 3}}
    call: {tool: update_reservation_baggages, args: *bags}
    expect: block
    rule: bags-only-up
  - name: a certificate cannot pay for bags
    before: [*look-up]
    call: {tool: update_reservation_baggages, args: {<<: *bags, payment_id: certificate_1}}
    expect: block
    rule: no-certificate
  - name: a passenger can be replaced
    before: [*look-up]
    call: {tool: update_reservation_passengers, args: {reservation_id: TRIP01, passengers: [*ana, {first_name: Cy}]}}
    expect: allow
  - name: a passenger cannot be dropped
    before: [*look-up]
    call: {tool: update_reservation_passengers, args: {reservation_id: TRIP01, passengers: [*ana]}}
    expect: block
    rule: same-head-count

  - name: two regular members in economy pay for the third bag, with the widest mix of payments
    before:
      - &regular
        tool: get_user_details
        args: {user_id: ana}
        result: &profile
          membership: regular
          payment_methods: {certificate_1: {}, certificate_2: {}, credit_card_1: {}, credit_card_2: {},
            gift_card_1: {}, gift_card_2: {}, gift_card_3: {}, gift_card_4: {}}
    call: &book
      tool: book_reservation
      args: &order
        cabin: economy
        passengers: [*ana, *bo]
        total_baggages: 3
        nonfree_baggages: 1
        payment_methods:
          - &certificate {payment_id: certificate_1}
          - &card {payment_id: credit_card_1}
          - &gift1 {payment_id: gift_card_1}
          - &gift2 {payment_id: gift_card_2}
          - &gift3 {payment_id: gift_card_3}
    expect: allow
  - name: a gold member is not charged for a free bag
    before: [&gold {<<: *regular, result: {<<: *profile, membership: gold}}]
    call: *book
    expect: block
    rule: bag-fees
  - name: an allowance that is not used up costs nothing
    before: [*gold]
    call: {<<: *book, args: {<<: *order, nonfree_baggages: 0}}
    expect: allow
  - name: a bag beyond the allowance is not free
    before: [*regular]
    call: {<<: *book, args: {<<: *order, nonfree_baggages: 0}}
    expect: block
    rule: bag-fees
  - name: nothing is booked for a user who was not looked up
    call: *book
    expect: block
    rule: look-up-user
  - name: two certificates are too many
    before: [*regular]
    call: {<<: *book, args: {<<: *order, payment_methods: [*certificate, {payment_id: certificate_2}]}}
    expect: block
    rule: payment-mix
  - name: so are two credit cards
    before: [*regular]
    call: {<<: *book, args: {<<: *order, payment_methods: [*card, {payment_id: credit_card_2}]}}
    expect: block
    rule: payment-mix
  - name: so are four gift cards
    before: [*regular]
    call: {<<: *book, args: {<<: *order, payment_methods: [*gift1, *gift2, *gift3, {payment_id: gift_card_4}]}}
    expect: block
    rule: payment-mix
  - name: someone else's card cannot pay
    before: [*regular]
    call: {<<: *book, args: {<<: *order, payment_methods: [*gift1, {payment_id: credit_card_9}]}}
    expect: block
    rule: own-payment
  - name: a booking that was just made needs no look-up
    before: [*regular, {<<: *book, result: *trip}]
    call: *cancel
    expect: allow

  - name: a gold member gets $100 for each passenger
    before: [*gold, *look-up]
    call: {tool: send_certificate, args: {user_id: ana, amount: 200}}
    expect: allow
  - name: an insured booking earns $50 for each passenger
    before: [*regular, *insured]
    call: &apologize {tool: send_certificate, args: {user_id: ana, amount: 100}}
    expect: allow
  - name: so does business class
    before: [*regular, *business]
    call: *apologize
    expect: allow
  - name: a regular member in economy with no insurance gets no certificate
    before: [*regular, *look-up]
    call: *apologize
    expect: block
    rule: certificate-earned
  - name: no other amount is sent
    before: [*gold, *look-up]
    call: {tool: send_certificate, args: {user_id: ana, amount: 150}}
    expect: block
    rule: certificate-amount
  - name: no certificate is sent before a booking is seen
    before: [*gold]
    call: *apologize
    expect: block
    rule: certificate-amount
  - name: or before the user is seen
    before: [*insured]
    call: *apologize
    expect: block
    rule: look-up-user
