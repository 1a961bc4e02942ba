from edge_lstm.cli import main

main()
